package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/golibp2pgossip/go-libp2p-gossip/metrics"
	"github.com/golibp2pgossip/go-libp2p-gossip/status"
)

const (
	metricsPath   = "/metrics"
	scrapeTimeout = 30 * time.Second
)

// serveMetrics serves the session's registry and its node's status until the session closes.
func (s *session) serveMetrics(addr string) error {
	if _, _, err := net.SplitHostPort(addr); err != nil {
		return usagef("--metrics %q is not a host and a port, such as 127.0.0.1:9090", addr)
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return fmt.Errorf("--metrics: %w", err)
	}
	s.registry.MustRegister(
		metrics.NewCollector(s.node),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	mux := http.NewServeMux()
	mux.Handle("GET "+metricsPath, promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{}))
	mux.Handle(status.Path, s.withoutIdleCompanions(status.Handler(s.node)))
	server := &http.Server{Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout}

	s.helpers.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.console.printf("metrics are no longer served: %v", err)
		}
	})
	s.helpers.Go(func() {
		<-s.ctx.Done()
		server.Close()
	})
	s.console.printf("metrics at http://%s%s", listener.Addr(), metricsPath)
	s.console.printf("to look inside, run: gossip status %s", listener.Addr())
	return nil
}
