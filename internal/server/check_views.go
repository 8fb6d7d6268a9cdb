package server

import (
	"context"
	"fmt"

	"github.com/freshet-hub/freshet/internal/engine/commitlog"
)

// checkViews returns a finding for each declared view, which it also compares with what the hub has stored.
func (c *checker) checkViews(ctx context.Context) (findings []Finding) {
	if len(c.config.Views) == 0 {
		return nil
	}
	var objections map[string]error
	err := c.deployment.inspect(ctx, c.connector, func(logs []commitlog.Log) (err error) {
		objections, err = c.views.file.Objections(c.views.views, logs)
		return err
	})
	if err != nil {
		return []Finding{{What: "view", Name: "definitions", Error: "the stored ones cannot be read: " + err.Error()}}
	}
	for _, v := range c.views.views.Views() {
		finding := Finding{What: "view", Name: v.Name, OK: objections[v.Name] == nil}
		switch {
		case !finding.OK:
			finding.Error = objections[v.Name].Error()
		case v.Fault != nil:
			finding.Note = fmt.Sprintf("this file gives its input %s no schema, so its fields are checked once the "+
				"hub has one", v.Definition.From)
		}
		findings = append(findings, finding)
	}
	return findings
}
