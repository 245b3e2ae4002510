// Prometheus serves a broker's figures, health, partition sizes, in-sync sets,
// and the lag of groups and followers as metrics. It is a module of its own, so
// that Furrow does not depend on Prometheus' client.
//
//	go run . -d DIR
//	curl localhost:9464/metrics
//
// Copy collector.go and replicas.go into the program that has the store open:
// the counters and health are those of the Broker that it is given.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/furrow/furrow"
)

func main() {
	dir := flag.String("d", "data", "the store's `directory`")
	address := flag.String("listen", "localhost:9464", "the `address` to serve on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *dir, *address); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir, address string) error {
	b, err := furrow.Open(dir, furrow.Options{})
	if err != nil {
		return err
	}
	server := &http.Server{Addr: address, Handler: metrics(collector{broker: b}), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return errors.Join(err, b.Close())
	}
	return b.Close()
}

func metrics(c collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(c)
	mux := http.NewServeMux()
	// A failing broker must still get to say that it is not healthy.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: log.Default(),
	}))
	return mux
}
