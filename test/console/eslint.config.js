import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

// The paths are from the repository's root.
export default defineConfig({
  files: ["internal/api/console/static/**/*.js", "test/console/*.js"],
  extends: [js.configs.recommended, ts.configs.recommendedTypeChecked],
  languageOptions: { parserOptions: { projectService: true } },
  rules: {
    // tsc knows the names that a browser and Node define.
    "no-undef": "off",
    "no-restricted-properties": [
      "error",
      ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: "Build nodes with dom.js." })),
    ],
  },
});
