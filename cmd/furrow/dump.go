package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/segment"
)

func dumpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump FILE",
		Short: "Print the records of a .kafka file, or of a Kafka .log file",
		Long: `Print the records of one segment file, checking every CRC. It needs no store.

At the first damage it names the byte and fails, after printing what came before.
Kafka's control records are left out; records of aborted transactions are shown.`,
		Example: `  furrow dump data/topics/orders/0/00000000000000000000.kafka
  furrow dump /var/lib/kafka/orders-0/00000000000000000000.log --jsonl`,
		Args:              arguments("FILE"),
		ValidArgsFunction: cobra.FixedCompletions([]string{"kafka", "log"}, cobra.ShellCompDirectiveFilterFileExt),
	}
	jsonl := cmd.Flags().Bool("jsonl", false, "print each record as a JSON line")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return dump(cmd.Context(), args[0], *jsonl) }
	return cmd
}

func dump(ctx context.Context, path string, jsonl bool) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || strings.HasSuffix(strings.ToLower(filepath.Ext(path)), "index") {
		return fmt.Errorf("%q is no segment file: name a .kafka or .log file", path)
	}
	reader, err := segment.Open(path, segment.Options{ReuseBuffers: true})
	if err != nil {
		return err
	}
	defer reader.Close()
	bar := newProgress("dumping", true, os.Stdout)
	defer bar.close()

	out := newPrinter(true, -1)
	if !jsonl {
		out.format = func(dst []byte, r *furrow.Record) []byte { return appendDescription(dst, r, reader.Entry()) }
	}
	record := make([]furrow.Record, 1)
	for ctx.Err() == nil && reader.Next(&record[0]) {
		if err := out.print(record...); err != nil {
			return err
		}
		bar.set(reader.Entry().Position, info.Size())
	}
	return errors.Join(out.flush(), reader.Err(), ctx.Err())
}

func appendDescription(dst []byte, r *furrow.Record, entry segment.Entry) []byte {
	dst = fmt.Appendf(dst, "offset=%d position=%d format=%s compression=%s timestamp=", r.Offset, entry.Position, entry.Encoding.Format, entry.Encoding.Compression)
	if r.Timestamp.IsZero() {
		dst = append(dst, "null"...)
	} else {
		dst = r.Timestamp.UTC().AppendFormat(dst, "2006-01-02T15:04:05.000Z")
	}
	dst = appendQuoted(append(dst, " key="...), r.Key)
	dst = appendQuoted(append(dst, " value="...), r.Value)
	for _, header := range r.Headers {
		dst = strconv.AppendQuote(append(dst, " header="...), header.Name)
		dst = appendQuoted(append(dst, ':'), header.Value)
	}
	return dst
}

func appendQuoted(dst, data []byte) []byte {
	if data == nil {
		return append(dst, "null"...)
	}
	return strconv.AppendQuote(dst, string(data))
}
