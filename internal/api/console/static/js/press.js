// What holds for every button and form: a press acts once, and its result comes into view.

/** Whether the user has pressed something, and no part of the page has begun to respond. */
let unanswered = false;

/** @param {boolean} pressed */
export const setPressed = (pressed) => void (unanswered = pressed);

/** Returns true to the first part of the page that begins work after a press. */
export function claimPress() {
  const claimed = unanswered;
  unanswered = false;
  return claimed;
}

/**
 * Scrolls to an element unless its beginning is in view.
 * @param {Element} element
 */
export function reveal(element) {
  const { top, height } = element.getBoundingClientRect();
  if (height > 0 && (top < 0 || top + Math.min(height, 160) > innerHeight)) element.scrollIntoView({ block: "nearest" });
}

/** @param {Event} event */
function cancel(event) {
  event.preventDefault();
  event.stopPropagation();
}

// The second click of a double click lands on whatever the first has brought up. It counts only if neither was on a button.
let onButton = false;
addEventListener("click", (event) => {
  const repeated = event.detail > 1;
  onButton = (repeated && onButton) || (event.target instanceof Element && event.target.closest("button") !== null);
  if (repeated && onButton) cancel(event);
}, true);
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement) && cancel(event), true);
