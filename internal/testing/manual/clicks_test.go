//go:build unix

package manual_test

import (
	"bufio"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
)

// consoleProducer returns a program in the place of Kafka's console producer, which is not installed with the broker.
// Each line of its input becomes a message of the topic.
func consoleProducer(t *testing.T, producer *kgo.Client, topic string) (program string) {
	t.Helper()
	program = filepath.Join(t.TempDir(), "kafka-console-producer.sh")
	testkit.Must(t, os.WriteFile(program, []byte("#!/bin/sh\ncat > '"+program+".pipe'\n"), 0o700))
	testkit.Must(t, syscall.Mkfifo(program+".pipe", 0o600))
	pipe, err := os.OpenFile(program+".pipe", os.O_RDWR, 0)
	testkit.Must(t, err)
	const end = "end of the test"
	var producing sync.WaitGroup
	producing.Go(func() {
		for lines := bufio.NewScanner(pipe); lines.Scan() && lines.Text() != end; {
			message := &kgo.Record{Topic: topic, Value: []byte(lines.Text())}
			if err := producer.ProduceSync(t.Context(), message).FirstErr(); err != nil {
				t.Error(err)
			}
		}
	})
	t.Cleanup(func() {
		_, err := pipe.WriteString(end + "\n")
		testkit.Must(t, err)
		producing.Wait()
		testkit.Must(t, pipe.Close())
	})
	return program
}

// The page itself reads the view, its watch and the table.
func TestTheClicksExampleCountsClicksFromHTTPAndKafka(t *testing.T) {
	t.Parallel()
	reports := testserver.PostgreSQL(t)
	broker := testserver.Kafka(t)
	producer := consoleProducer(t, consumerOfNewTopic(t, broker, "clicks"), "clicks")

	runPage(t, "examples/clicks/README.md", "REPORTS="+reports.URL, "BROKER="+broker.Addr,
		"TOPIC="+broker.URL+"/clicks", pathWith(t, testserver.PSQL(t), producer))
}
