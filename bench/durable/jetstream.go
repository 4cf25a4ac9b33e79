package main

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// atomicBatch is the most messages that JetStream takes in one batch, which it syncs once.
const atomicBatch = 1000

// throughServer times f on a client of a server that syncs every write to the folder.
func throughServer(ctx context.Context, dir string, f func(*nats.Conn, jetstream.Stream) error) (time.Duration, error) {
	srv, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, SyncAlways: true, NoSigs: true})
	if err != nil {
		return 0, err
	}
	srv.Start()
	defer srv.WaitForShutdown()
	defer srv.Shutdown()
	if !srv.ReadyForConnections(time.Minute) {
		return 0, errors.New("the server has not started")
	}
	conn, err := nats.Connect(srv.ClientURL())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return 0, err
	}
	stream, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: topicName, Storage: jetstream.FileStorage, AllowAtomicPublish: true})
	if err != nil {
		return 0, err
	}
	start := time.Now()
	err = f(conn, stream)
	return time.Since(start), err
}

func storeJetStream(ctx context.Context, dir string, count int) (time.Duration, error) {
	return throughServer(ctx, dir, func(conn *nats.Conn, _ jetstream.Stream) (err error) {
		payload := payloads()
		for i := 0; i < count && err == nil; i++ {
			m := &nats.Msg{Subject: topicName, Data: payload(i), Header: nats.Header{
				"Nats-Batch-Id": {strconv.Itoa(i / atomicBatch)}, "Nats-Batch-Sequence": {strconv.Itoa(i%atomicBatch + 1)},
			}}
			if (i+1)%atomicBatch == 0 || i+1 == count {
				err = commit(ctx, conn, m)
			} else {
				err = conn.PublishMsg(m)
			}
		}
		return err
	})
}

func commit(ctx context.Context, conn *nats.Conn, last *nats.Msg) error {
	last.Header.Set("Nats-Batch-Commit", "1")
	reply, err := conn.RequestMsgWithContext(ctx, last)
	if err != nil {
		return err
	}
	var ack server.JSPubAckResponse
	if err := json.Unmarshal(reply.Data, &ack); err != nil {
		return err
	}
	return ack.ToError()
}

func replayJetStream(ctx context.Context, dir string, count int) (time.Duration, error) {
	return throughServer(ctx, dir, func(_ *nats.Conn, stream jetstream.Stream) error {
		consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
		if err != nil {
			return err
		}
		messages, err := consumer.Messages(jetstream.PullMaxMessages(4096))
		if err != nil {
			return err
		}
		defer messages.Stop()
		defer context.AfterFunc(ctx, messages.Stop)()
		for i := 0; i < count && err == nil; i++ {
			var m jetstream.Msg
			if m, err = messages.Next(); err == nil {
				err = expect(m.Data(), i)
			}
		}
		return err
	})
}
