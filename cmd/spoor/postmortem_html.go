package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/spoormq/spoor/replay"
)

// The page has no script and loads nothing. html/template escapes all that goes into it.
//
//go:embed postmortem.html
var postmortemHTML string

// A plot's drawing area, in the units of the page's SVG.
const (
	plotWidth  = 1000
	plotHeight = 180
	plotTicks  = 4
)

type plot struct {
	Title string
	Lines []line
	// Levels label the vertical axis, and Times the horizontal one.
	Levels, Times []mark
	Milestones    []mark
}

type line struct{ Name, Points string }

type mark struct {
	At    float64
	Label string
}

type series struct {
	name   string
	values []uint64
}

func writePostmortemPage(path string, p *replay.Postmortem) error {
	t := &p.Timeline
	var ready, unacked uint64
	for _, q := range p.Queues {
		ready, unacked = ready+q.Ready, unacked+q.Unacked
	}
	figures := [][2]string{{formatCount(ready), "Ready at the " + incidentName(p)}, {formatCount(unacked), "Unacked at the " + incidentName(p)}}
	if a := p.Aftermath; a != nil {
		var requeued, dropped uint64
		for _, e := range a.Effects {
			requeued, dropped = requeued+e.Requeued, dropped+e.Dropped
		}
		figures = append(figures, [2]string{formatCount(requeued), "requeued by recovery"}, [2]string{formatCount(dropped), "dropped by recovery"})
	}
	var page bytes.Buffer
	err := template.Must(template.New("").Parse(postmortemHTML)).Execute(&page, map[string]any{
		"Time": p.Time.Local().Format(timeLayout + " MST"), "Summary": crashSummary(p), "Figures": figures, "Digest": printable(p.Digest),
		"Incident": incidentName(p),
		"Span":     formatDuration(p.Time.Sub(t.Start)),
		"Plots":    plotsOf(t),
		"Sections": append(crashSections(p), eventSection("Timeline of clients, queues and bindings", t.Milestones)),
	})
	if err != nil {
		return err
	}
	// The page names users and messages, so it gets the same permissions as the log.
	return os.WriteFile(path, page.Bytes(), 0o600)
}

func plotsOf(t *replay.Timeline) []plot {
	const deepest = "Depth of the deepest queues (Ready and Unacked)"
	var depths []series
	for _, d := range t.Depths {
		depths = append(depths, series{queueName(d.VHost, d.Queue), d.Messages})
	}
	switch {
	case len(t.Ready) > 0:
	case len(depths) > 0:
		// A user who may not see every virtual host gets no totals.
		return []plot{newPlot(t, deepest, 1, depths)}
	default:
		return nil
	}
	return []plot{
		newPlot(t, deepest, 1, depths),
		newPlot(t, "Messages in all queues", 1, []series{{"Ready", t.Ready}, {"Unacked", t.Unacked}}),
		newPlot(t, "Messages per second", 1/t.Step.Seconds(),
			[]series{{"published", t.Published}, {"delivered", t.Delivered}, {"acked", t.Acked}, {"requeued", t.Requeued}}),
	}
}

func newPlot(t *replay.Timeline, title string, scale float64, all []series) plot {
	p, highest, steps := plot{Title: title}, 1.0, len(t.Ready)
	for _, s := range all {
		highest, steps = max(highest, float64(slices.Max(s.values))*scale), len(s.values)
	}
	top := plotTicks * roundUp(max(1, highest/plotTicks))
	for _, s := range all {
		var points strings.Builder
		for i, v := range s.values {
			y, width := plotHeight*(1-float64(v)*scale/top), plotWidth/float64(len(s.values))
			fmt.Fprintf(&points, "%.1f,%.1f %.1f,%.1f ", float64(i)*width, y, float64(i+1)*width, y)
		}
		p.Lines = append(p.Lines, line{s.name, points.String()})
	}
	length := t.Step * time.Duration(steps)
	layout := ifElse(length < time.Minute, "15:04:05.000", time.TimeOnly)
	for i := range plotTicks + 1 {
		part := float64(i) / plotTicks
		p.Levels = append(p.Levels, mark{plotHeight * (1 - part), humanize.Commaf(top * part)})
		p.Times = append(p.Times, mark{plotWidth * part, t.Start.Add(time.Duration(part * float64(length))).Local().Format(layout)})
	}
	for _, e := range t.Milestones {
		at := math.Round(plotWidth * float64(e.Time.Sub(t.Start)) / float64(length))
		p.Milestones = append(p.Milestones, mark{at, fmt.Sprintf("%s %s %s", localTime(e.Time), printable(string(e.Type)), eventDetails(&e))})
	}
	return p
}

// roundUp returns the next of 1, 2, 5, 10, 20 and so on.
func roundUp(x float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(x)))
	for _, factor := range []float64{1, 2, 5} {
		if x <= factor*power {
			return factor * power
		}
	}
	return 10 * power
}
