package main

import (
	"errors"

	"github.com/furrow/furrow/kafka"
)

// listening is Furrow behind its Kafka listener.
var listening = contender{name: "furrow", role: roleFurrow, open: func(dir string, w workload) (store, error) {
	s, err := openFurrow(dir, w)
	if err != nil {
		return nil, err
	}
	if err := s.recycleJournal(); err != nil {
		return nil, errors.Join(err, s.close())
	}
	listener, err := kafka.Listen(s.broker, kafka.Options{Address: "127.0.0.1:0"})
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return dialKafka(listener.Address(), func() error { return errors.Join(listener.Close(), s.close()) })
}}
