package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/message"
)

func readLines(t *testing.T, input io.Reader, maxLineBytes int) (lines []string, err error) {
	reader := newLineReader(t.Context(), input, maxLineBytes)
	for {
		if err := reader.fill(t.Context()); errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			return lines, err
		}
		for line := reader.next(); line != nil; line = reader.next() {
			lines = append(lines, string(line))
		}
	}
}

func TestFilesAsPeopleSaveThemGiveTheSameLines(t *testing.T) {
	for name, input := range map[string]string{
		"clean":           "a\n é\n",
		"CRLF":            "a\r\n é\r\n",
		"no last newline": "a\n é",
		"half a CRLF":     "a\r\n é\r",
		"blank lines":     "\n\r\na\n \t\n é\n\n  ",
		"joined marks":    "\ufeffa\r\n\ufeff\r\n\ufeff é\r\n",
		"UTF-16 LE":       "\xff\xfea\x00\r\x00\n\x00 \x00\xe9\x00",
		"UTF-16 BE":       "\xfe\xff\x00a\x00\n\x00 \x00\xe9\x00\n",
	} {
		for _, reader := range []io.Reader{strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input))} {
			lines, err := readLines(t, reader, 100)
			require.NoError(t, err, name)
			require.Equal(t, []string{"a", " é"}, lines, name)
		}
	}
}

func TestOtherBytesInALineAreKept(t *testing.T) {
	lines, err := readLines(t, strings.NewReader("\xff\x00 \r x \n"), 100)
	require.NoError(t, err)
	require.Equal(t, []string{"\xff\x00 \r x "}, lines)
}

func TestBrokenInputStopsAfterTheWholeLines(t *testing.T) {
	lines, err := readLines(t, io.MultiReader(strings.NewReader("a\nhalf"), iotest.ErrReader(io.ErrClosedPipe)), 100)
	require.ErrorIs(t, err, io.ErrClosedPipe)
	require.Equal(t, []string{"a"}, lines)

	long := strings.Repeat("x", 100)
	lines, err = readLines(t, iotest.OneByteReader(strings.NewReader(long+"\n"+strings.Repeat(long, 2))), 100)
	require.ErrorContains(t, err, "over 100 bytes")
	require.Equal(t, []string{long}, lines)
}

func TestLongFileOfBareReturnsIsRefusedForThem(t *testing.T) {
	_, err := readLines(t, strings.NewReader(strings.Repeat("line\r", chunkBytes*chunkCount)), 100)
	require.ErrorIs(t, err, errBareReturns)
}

func TestLinesAtAndPastTheirLimit(t *testing.T) {
	dir := t.TempDir()
	runFurrow(t, "", "topic", "create", "-d", dir, "t", "--max-message-bytes", "10")
	padded := func(sizeBytes int) string { return fmt.Sprintf("%-*s\n", sizeBytes, `{"value":"a"}`) }
	for _, c := range []struct{ jsonl, at, past, cause string }{
		{"--jsonl=false", "0123456789\n", "0123456789x\n", "too large"},
		{"--jsonl", padded(6*10 + 4096), padded(6*10 + 4097), "over 4156 bytes"},
	} {
		_, stderr, status := tryFurrow(t, c.at+c.past+c.at, "produce", "-d", dir, "t", c.jsonl)
		require.Equal(t, 1, status)
		require.Contains(t, stderr, c.cause)
		require.Contains(t, stderr, "before line 2 are stored (1 message)")
	}
}

func TestJSONLinesCarryAnyMessage(t *testing.T) {
	data := rapid.OneOf(rapid.Just[[]byte](nil), rapid.SliceOfN(rapid.Byte(), 1, 9),
		rapid.Map(rapid.String(), func(text string) []byte { return append([]byte{}, text...) }))
	rapid.Check(t, func(t *rapid.T) {
		m := furrow.Message{Key: data.Draw(t, "key"), Value: data.Draw(t, "value")}
		if rapid.Bool().Draw(t, "timed") {
			m.Timestamp = time.UnixMilli(rapid.Int64Min(0).Draw(t, "millis"))
		}
		for _, name := range rapid.SliceOfN(rapid.String(), 0, 2).Draw(t, "names") {
			m.Headers = append(m.Headers, message.Header{Name: name, Value: data.Draw(t, "header")})
		}
		line := appendJSON(nil, &furrow.Record{Topic: "t", Message: m})
		require.Equal(t, escape(string(line)), string(line))
		got, err := parseJSON(line, true)
		require.NoError(t, err)
		require.Equal(t, m, got)
	})
}

func TestBadJSONLinesNameTheCause(t *testing.T) {
	for line, want := range map[string]string{
		`[{"value":"a"}]`:                      "one JSON object a line",
		`{"value":"a"},`:                       `followed by ","`,
		`{"value":"a"`:                         "not valid JSON",
		`{"vaule":"a"}`:                        `unknown field "vaule"`,
		`{"key":"a"}`:                          `no "value"`,
		`{"value":7}`:                          `"value" is 7`,
		`{"value":{"text":"a"}}`:               "want a string",
		`{"value":{"base64":null}}`:            "want a string",
		`{"value":{"base64":"!"}}`:             "illegal base64",
		`{"value":"\ud800"}`:                   "surrogate",
		"{\"value\":\"\xe9\"}":                 "not UTF-8",
		`{"value":"a","timestamp":1.5}`:        "whole milliseconds",
		`{"value":"a","timestamp":-5}`:         "since 1970",
		`{"value":"a","headers":{"a":"b"}}`:    "[name, value] pairs",
		`{"value":"a","headers":[["a"]]}`:      "[name, value] pairs",
		`{"value":"a","headers":[[null,"b"]]}`: "[name, value] pairs",
	} {
		_, err := parseJSON([]byte(line), true)
		require.ErrorContains(t, err, want, line)
	}
}

func FuzzJSONLine(f *testing.F) {
	f.Add([]byte(`{"offset":1,"timestamp":5,"key":"\ud83d\ude00\n","value":{"base64":"/w=="},"headers":[["a",null]]}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		if m, err := parseJSON(line, false); err == nil {
			again, err := parseJSON(appendJSON(nil, &furrow.Record{Message: m}), false)
			require.NoError(t, err)
			require.Equal(t, m, again)
		}
	})
}

func TestEscapeDisarmsATerminal(t *testing.T) {
	require.Equal(t, `\x1b[2J\r\n\x7f\u009b\u202e\xff`+"\té 華", escape("\x1b[2J\r\n\x7f\u009b\u202e\xff\té 華"))
}

func TestTimesAsPeopleTypeThem(t *testing.T) {
	noon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Time{
		"2026-03-01T12:00:00Z":     noon,
		"2026-03-01t12:00:00.000z": noon,
		"2026-03-01 12:00Z":        noon,
		"2026-03-01 12:00:00":      time.Date(2026, 3, 1, 12, 0, 0, 0, time.Local),
		"2026-03-01":               time.Date(2026, 3, 1, 0, 0, 0, 0, time.Local),
	} {
		got, err := parseStart(text)
		require.NoError(t, err, text)
		require.Equal(t, furrow.AtTime(want), got, text)
	}
	for _, text := range []string{"01/02/2026", "-5", "", "999999999d"} {
		_, err := parseStart(text)
		require.Error(t, err, text)
	}
}
