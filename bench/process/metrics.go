package process

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/spoormq/spoor/bench/client"
)

// Metrics are the figures that we take from a Spoor's /metrics.
type Metrics struct {
	At                                   time.Time
	Syncs, Written, Records              float64
	CheckpointLag, LookupLag             float64
	Stored, History, Unarchived, Blocked float64
}

var readyLine = regexp.MustCompile(`msg=ready .*\bhttp=(127\.0\.0\.1:\d+)`)

// Scrape reads the broker's metrics. It returns zeros if p is nil or is not a Spoor.
func (p *Broker) Scrape(ctx context.Context) (m Metrics, err error) {
	if p == nil || !p.launcher.Spoor {
		return m, nil
	}
	var address []byte
	err = p.Retry(ctx, func(context.Context) error {
		output, err := os.ReadFile(p.outputPath())
		if ready := readyLine.FindSubmatch(output); ready != nil {
			address = ready[1]
			return nil
		}
		return errors.Join(err, errors.New("the broker has not logged its HTTP port"))
	})
	if err != nil {
		return m, err
	}
	ctx, cancel := context.WithTimeout(ctx, client.DefaultTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+string(address)+"/metrics", nil)
	if err != nil {
		return m, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return m, err
	}
	defer response.Body.Close()
	m.At = time.Now()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return m, fmt.Errorf("reading the broker's metrics: %w", err)
	}

	for name, figure := range map[string]*float64{
		"spoor_block_bytes": &m.Written, "spoor_log_records": &m.Records,
		"spoor_checkpoint_lag_records": &m.CheckpointLag, "spoor_lookup_lag_records": &m.LookupLag,
		"spoor_storage_bytes": &m.Stored, "spoor_history_seconds": &m.History,
		"spoor_unarchived_segments": &m.Unarchived, "spoor_publishers_blocked": &m.Blocked,
	} {
		series := families[name].GetMetric()
		if len(series) != 1 {
			return m, fmt.Errorf("the broker's metrics lack %s", name)
		}
		*figure = series[0].GetGauge().GetValue()
		if blocks := series[0].GetHistogram(); blocks != nil {
			*figure, m.Syncs = blocks.GetSampleSum(), float64(blocks.GetSampleCount())
		}
	}
	return m, nil
}
