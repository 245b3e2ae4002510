package main

import (
	"os"
	"regexp"
	"syscall"
	"time"
)

func syncData(file *os.File) error { return syscall.Fdatasync(int(file.Fd())) }

// describeMachine names the processor and the file system under dir.
func describeMachine(dir string) string {
	processor := "an unnamed processor"
	info, _ := os.ReadFile("/proc/cpuinfo") // the name is optional
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		processor = string(match[1])
	}
	var stat syscall.Statfs_t
	if err := syscall.Statfs(dir, &stat); err != nil {
		return processor
	}
	names := map[uint32]string{0xef53: "ext4", 0x58465342: "XFS", 0x9123683e: "Btrfs", 0x01021994: "tmpfs, where a sync does nothing"}
	if name, known := names[uint32(stat.Type)]; known {
		return processor + ", " + name
	}
	return processor
}

func openDescriptors() (int, error) {
	entries, err := os.ReadDir("/proc/self/fd")
	return len(entries), err
}

// limitDescriptors does what ulimit -n does, until restore is called.
func limitDescriptors(count uint64) (restore func() error, err error) {
	var before syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &before); err != nil {
		return nil, err
	}
	return func() error { return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &before) },
		syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: count, Max: before.Max})
}

func processorTime() (time.Duration, error) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}
