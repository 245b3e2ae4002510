package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
)

// replaceSection rewrites what stands between <!-- name --> and <!-- end name --> in a Markdown file.
func replaceSection(path, name, content string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	begin, end := "<!-- "+name+" -->", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s has no section from %s to %s", path, begin, end)
	}
	return os.WriteFile(path, []byte(before+begin+"\n"+content+end+after), 0o644)
}

// provenance says how figures were taken.
func (o *options) provenance() string {
	return fmt.Sprintf("`%s` on %s, %d cores, %s/%s, %s.\n",
		strings.Join(append([]string{"go run ."}, o.arguments...), " "),
		describeMachine(o.dir), runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH, runtime.Version())
}

func peerVersions() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	var versions []string
	for _, module := range info.Deps {
		switch name := strings.TrimPrefix(module.Path, "github.com/"); name {
		case "tidwall/wal", "hashicorp/raft-wal", "cockroachdb/pebble/v2", "nats-io/nats-server/v2", "twmb/franz-go/pkg/kfake":
			versions = append(versions, name+" "+module.Version)
		}
	}
	return "Peers: " + strings.Join(versions, ", ") + ".\n"
}
