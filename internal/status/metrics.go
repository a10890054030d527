package status

import (
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// metricsHandler serves one snapshot from ask for each scrape. A main loop that
// does not answer fails the scrape, so that Prometheus sees the host as down.
func metricsHandler(ask Ask, kinds []incident.Kind) http.Handler {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return ask.handle(func(w http.ResponseWriter, r *http.Request, status Status) {
		snapshot := prometheus.NewRegistry()
		snapshot.MustRegister(statusCollector{status, kinds})
		// A compressor would cost more memory than the few kilobytes are worth.
		promhttp.HandlerFor(prometheus.Gatherers{process, snapshot}, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
	})
}

// statusCollector turns one Status into metrics.
type statusCollector struct {
	status Status
	kinds  []incident.Kind
}

// Describe sends nothing, since which series exist depends on the snapshot.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	m := metricSink(out)
	m.daemon(c.status)
	for _, disk := range c.status.Disks {
		m.disk(disk)
	}
	m.host(c.status)
	m.incidents(c.status)
	m.prunes(c.status, c.kinds)
	m.outlets(c.status)
}

// metricSink takes the series of one scrape.
type metricSink chan<- prometheus.Metric

func (m metricSink) gauge(name, help string, value float64, labels prometheus.Labels) {
	m.send(prometheus.GaugeValue, name, help, value, labels)
}

func (m metricSink) counter(name, help string, value float64, labels prometheus.Labels) {
	m.send(prometheus.CounterValue, name, help, value, labels)
}

// flag is a gauge that is 0 or 1.
func (m metricSink) flag(name, help string, on bool, labels prometheus.Labels) {
	value := 0.0
	if on {
		value = 1
	}
	m.gauge(name, help, value, labels)
}

func (m metricSink) send(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
	for key, text := range labels {
		labels[key] = strings.ToValidUTF8(text, "?") // a hostname can be any bytes
	}
	desc := prometheus.NewDesc("crater_sidecar_"+name, help, nil, labels)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	m <- metric
}

// labelValues returns the expected values of a label, and any other that has
// been counted. Serving the expected ones from zero lets increase() see the
// first event.
func labelValues[K ~string](expected []K, counted iter.Seq[K]) []K {
	all := slices.AppendSeq(slices.Clone(expected), counted)
	slices.Sort(all)
	return slices.Compact(all)
}
