package main

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
)

// childVariable names the job of a copy of this program that is there to be killed. Its one argument says the rest.
const childVariable = "FURROW_BENCH_CHILD"

// A child's job lasts until its standard input ends, so none outlives its parent.
var childJobs = map[string]func(argument string) error{
	"writer": appendUntilKilled,
	"node":   serveNode,
}

type child struct {
	command *exec.Cmd
	input   io.Closer
	output  *bufio.Reader
}

func startChild(job, argument string) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	command := exec.Command(self, argument)
	command.Env, command.Stderr = append(os.Environ(), childVariable+"="+job), os.Stderr
	input, inputErr := command.StdinPipe()
	output, outputErr := command.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	return &child{command, input, bufio.NewReader(output)}, nil
}

func (c *child) kill() error {
	err := c.command.Process.Kill()
	_ = c.command.Wait() // reports the kill
	return err
}

func (c *child) stop() error { return errors.Join(c.input.Close(), c.command.Wait()) }
