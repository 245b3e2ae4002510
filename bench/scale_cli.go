package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// commandLine builds the CLI and times whole processes, from a file into a default, durable topic and out to a file.
func commandLine(o *options, dir string) ([]finding, error) {
	binary, input, output := filepath.Join(dir, "furrow.exe"), filepath.Join(dir, "input"), filepath.Join(dir, "output")
	build := exec.Command("go", "build", "-o", binary, "./cmd/furrow")
	build.Dir = ".."
	if complaint, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the CLI from the folder above: %w: %s", err, complaint)
	}
	count := int(3e6 * o.stored)
	var lines []byte
	for i := range count {
		lines = fmt.Appendf(lines, "order %08d shipped\n", i)
	}
	if err := os.WriteFile(input, lines, 0o644); err != nil {
		return nil, err
	}

	var producing, consuming []time.Duration
	for run := range o.runs {
		data := filepath.Join(dir, strconv.Itoa(run))
		_, createErr := timeCommand(os.DevNull, output, binary, "topic", "create", "-d", data, topicName)
		produced, produceErr := timeCommand(input, output, binary, "produce", "-d", data, topicName)
		consumed, consumeErr := timeCommand(os.DevNull, output, binary, "consume", "-d", data, topicName)
		printed, readErr := os.ReadFile(output)
		if err := firstError([]error{createErr, produceErr, consumeErr, readErr}); err != nil {
			return nil, err
		}
		if !bytes.Equal(printed, lines) {
			return nil, errors.New("consume printed other lines than produce was given")
		}
		producing, consuming = append(producing, produced), append(consuming, consumed)
	}
	rate := func(command string, took []time.Duration) finding {
		perSecond := float64(count) / quantile(took, 0.5).Seconds()
		return finding{"`furrow " + command + "`, lines of 22 bytes", shortCount(perSecond) + "/s", "2 M/s", perSecond >= 2e6}
	}
	return []finding{rate("produce", producing), rate("consume", consuming)}, nil
}

func timeCommand(inputPath, outputPath, binary string, arguments ...string) (time.Duration, error) {
	input, err := os.Open(inputPath)
	if err != nil {
		return 0, err
	}
	defer input.Close()
	output, err := os.Create(outputPath)
	if err != nil {
		return 0, err
	}
	defer output.Close()
	var complaint bytes.Buffer
	command := exec.Command(binary, arguments...)
	command.Stdin, command.Stdout, command.Stderr = input, output, &complaint
	start := time.Now()
	if err := command.Run(); err != nil {
		return 0, fmt.Errorf("furrow %s: %w: %s", arguments[0], err, &complaint)
	}
	return time.Since(start), nil
}
