package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/message"
)

// appendJSON appends a record as one --jsonl line, without its line end. A
// record from a lone file has no topic, and gets null for that and its partition.
func appendJSON(dst []byte, r *furrow.Record) []byte {
	if r.Topic == "" {
		dst = append(dst, `{"topic":null,"partition":null`...)
	} else {
		dst = appendJSONBytes(append(dst, `{"topic":`...), []byte(r.Topic))
		dst = strconv.AppendInt(append(dst, `,"partition":`...), int64(r.Partition), 10)
	}
	dst = strconv.AppendInt(append(dst, `,"offset":`...), r.Offset, 10)
	if dst = append(dst, `,"timestamp":`...); r.Timestamp.IsZero() {
		dst = append(dst, "null"...)
	} else {
		dst = strconv.AppendInt(dst, r.Timestamp.UnixMilli(), 10)
	}
	dst = appendJSONBytes(append(dst, `,"key":`...), r.Key)
	dst = appendJSONBytes(append(dst, `,"value":`...), r.Value)
	dst = append(dst, `,"headers":[`...)
	for i, header := range r.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendJSONBytes(append(dst, '['), append([]byte{}, header.Name...))
		dst = append(appendJSONBytes(append(dst, ','), header.Value), ']')
	}
	return append(dst, "]}"...)
}

// appendJSONBytes escapes more than encoding/json does, so that its output is
// safe on a terminal too.
func appendJSONBytes(dst, data []byte) []byte {
	if data == nil {
		return append(dst, "null"...)
	}
	if !utf8.Valid(data) {
		return append(base64.StdEncoding.AppendEncode(append(dst, `{"base64":"`...), data), `"}`...)
	}
	dst = append(dst, '"')
	copied := 0
	for at := 0; at < len(data); {
		if c := data[at]; c >= ' ' && c <= '~' && c != '"' && c != '\\' {
			at++
			continue
		}
		r, size := utf8.DecodeRune(data[at:])
		if short := strings.IndexRune("\"\\\n\r\t", r); short >= 0 {
			dst, copied = append(append(dst, data[copied:at]...), '\\', `"\nrt`[short]), at+size
		} else if actsOnTerminal(r) {
			dst, copied = fmt.Appendf(append(dst, data[copied:at]...), `\u%04x`, r), at+size
		}
		at += size
	}
	return append(append(dst, data[copied:]...), '"')
}

// jsonLine is what produce reads. The place that a line came from is ignored.
type jsonLine struct {
	Topic     json.RawMessage     `json:"topic"`
	Partition json.RawMessage     `json:"partition"`
	Offset    json.RawMessage     `json:"offset"`
	Timestamp json.RawMessage     `json:"timestamp"`
	Key       json.RawMessage     `json:"key"`
	Value     json.RawMessage     `json:"value"`
	Headers   [][]json.RawMessage `json:"headers"`
}

// parseJSON reads one --jsonl line. A missing field is null, but the value must
// be given if a null one would delete its key.
func parseJSON(line []byte, compacted bool) (m furrow.Message, err error) {
	var fields jsonLine
	if err := decodeObject(line, &fields); err != nil {
		return m, err
	}
	if fields.Value == nil && (compacted || fields.Key == nil) {
		return m, errors.New(`the object has no "value": write "value":null for a message without one`)
	}
	if m.Key, err = parseJSONBytes(`"key"`, fields.Key); err != nil {
		return m, err
	}
	if m.Value, err = parseJSONBytes(`"value"`, fields.Value); err != nil {
		return m, err
	}
	if !isNull(fields.Timestamp) {
		millis, err := strconv.ParseInt(string(fields.Timestamp), 10, 64)
		if err != nil || millis < 0 {
			return m, fmt.Errorf(`"timestamp" is %.40s: want whole milliseconds since 1970, or null`, fields.Timestamp)
		}
		m.Timestamp = time.UnixMilli(millis)
	}
	for _, pair := range fields.Headers {
		if len(pair) != 2 || isNull(pair[0]) {
			return m, errHeaderShape
		}
		name, nameErr := parseJSONBytes("a header's name", pair[0])
		value, valueErr := parseJSONBytes("a header's value", pair[1])
		if err := errors.Join(nameErr, valueErr); err != nil {
			return m, err
		}
		m.Headers = append(m.Headers, message.Header{Name: string(name), Value: value})
	}
	return m, nil
}

var errHeaderShape = errors.New(`"headers" must be a list of [name, value] pairs`)

func decodeObject(line []byte, fields *jsonLine) error {
	line = bytes.TrimSpace(line)
	switch {
	case !utf8.Valid(line): // encoding/json would replace the bytes silently
		return errors.New(`the line is not UTF-8: convert the file, or give bytes as {"base64":"..."}`)
	case !bytes.HasPrefix(line, []byte("{")):
		return fmt.Errorf("want one JSON object a line, and this one starts with %.20q", line)
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields() // or their content would be dropped silently
	err := decoder.Decode(fields)
	switch {
	case errors.As(err, new(*json.UnmarshalTypeError)):
		return errHeaderShape // no other field has a type
	case err != nil && json.Valid(line):
		return fmt.Errorf("%w: a line has timestamp, key, value and headers; to store whole lines as values, leave out --jsonl", err)
	case err != nil:
		return fmt.Errorf("not valid JSON: %w", err)
	case decoder.InputOffset() < int64(len(line)):
		return fmt.Errorf("want one JSON object a line, and this one is followed by %.20q", line[decoder.InputOffset():])
	}
	return nil
}

// encoding/json silently turns half of a surrogate pair into U+FFFD.
var (
	wholeEscapes  = regexp.MustCompile(`(?i)\\\\|\\ud[89ab]..\\ud[c-f]..`)
	loneSurrogate = regexp.MustCompile(`(?i)\\ud[89a-f]`)
)

func isNull(field json.RawMessage) bool { return field == nil || string(field) == "null" }

func parseJSONBytes(what string, field json.RawMessage) ([]byte, error) {
	if isNull(field) {
		return nil, nil
	}
	if field[0] == '"' {
		if bytes.IndexByte(field, '\\') < 0 {
			return field[1 : len(field)-1], nil
		}
		var text string
		err := json.Unmarshal(field, &text)
		if strings.ContainsRune(text, utf8.RuneError) && loneSurrogate.Match(wholeEscapes.ReplaceAll(field, nil)) {
			return nil, fmt.Errorf(`%s has half of a surrogate pair, which is not text: give bytes as {"base64":"..."}`, what)
		}
		return append([]byte{}, text...), err
	}
	var object map[string]*string
	err := json.Unmarshal(field, &object)
	encoded := object["base64"]
	if err != nil || encoded == nil || len(object) != 1 {
		return nil, fmt.Errorf(`%s is %.40s: want a string, {"base64":"..."} or null`, what, field)
	}
	data, err := base64.StdEncoding.DecodeString(*encoded)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	return data, nil
}
