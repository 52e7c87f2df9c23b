package rabbitmq

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/api/definitions"
)

func exportDefinitions(c *call) (any, error) {
	if err := c.takeTurns(exportTurns); err != nil {
		return nil, err
	}
	if err := api.NoteExport(c.r.Context(), c.node, c.names["vhost"], c.user.Name); err != nil {
		return nil, err
	}
	if name := c.r.URL.Query().Get("download"); name != "" {
		c.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	}
	return definitions.Export(c.r.Context(), c.node, c.names["vhost"], c.Version)
}

// importDefinitions answers 204 as RabbitMQ does, unless it has something to tell or is asked for its report.
func importDefinitions(c *call) (any, error) {
	options := definitions.Options{VHost: c.names["vhost"], Operator: c.user.Name, Administrator: c.user.Name}
	var wanted bool
	if err := c.safeguards(map[string]*bool{"dry_run": &options.DryRun, "skip_unsupported": &options.SkipUnsupported, "report": &wanted}); err != nil {
		return nil, err
	}
	file, err := c.uploadedFile()
	if err != nil {
		return nil, err
	}
	report, err := definitions.Import(c.r.Context(), c.node, file, options)
	if err != nil || !wanted && !options.DryRun && len(report.Notes) == 0 {
		return nil, err
	}
	return report, nil
}

// uploadedFile returns the body, or of a form its field "file".
func (c *call) uploadedFile() ([]byte, error) {
	kind, parameters, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	if kind != "multipart/form-data" {
		return c.body, nil
	}
	for form := multipart.NewReader(bytes.NewReader(c.body), parameters["boundary"]); ; {
		part, err := form.NextPart()
		if err != nil {
			return nil, badRequest(`the form has no field "file": %v`, err)
		}
		if part.FormName() != "file" {
			continue
		}
		file, err := io.ReadAll(part)
		if err != nil {
			return nil, badRequest(`the form's field "file": %v`, err)
		}
		return file, nil
	}
}
