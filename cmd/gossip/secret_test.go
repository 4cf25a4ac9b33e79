package main

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const sampleSecret = "kJ3/x9+QmZ7pL2vW8rT5yB1nC4dF6gH0"

func fileWith(t *testing.T, content string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "secret")
	noError(t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

// keptSecret checks that an ended process has shown no part of the sample.
func (p *process) keptSecret() {
	p.t.Helper()
	if all := p.stdout.String() + p.stderr.String(); strings.Contains(all, sampleSecret[:8]) || strings.Contains(all, sampleSecret[24:]) {
		p.t.Errorf("the secret is in:\n%s", all)
	}
}

func TestNewSecretIsRandomPrivateAndOverwritesNothing(t *testing.T) {
	made := map[string]bool{}
	for range 2 {
		file := filepath.Join(t.TempDir(), "team.secret")
		first := launch(t, "secret", file).exits(0, file)
		first.printed("")
		word, err := readSecret(file)
		noError(t, err)
		if !regexp.MustCompile(`^[0-9a-f]{64}$`).Match(word) || made[string(word)] || strings.Contains(first.stderr.String(), string(word)) {
			t.Errorf("made %q after %v, and said %q", word, made, &first.stderr)
		}
		made[string(word)] = true
		info, err := os.Stat(file)
		noError(t, err)
		if runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("its mode is %v", info.Mode())
		}
		launch(t, "secret", file).exits(1, "exists, and is left as it is")
		if after, err := readSecret(file); err != nil || !bytes.Equal(after, word) {
			t.Errorf("the file has changed (%v)", err)
		}
	}
}

func TestSecretFileGivesOneResultHoweverItWasSaved(t *testing.T) {
	for _, form := range []string{"S", "S\n", "S\r\n", "S\r", utf8BOM + "S\r\n", "\n\n \tS \u00a0\r\n\r\n"} {
		if word, err := readSecret(fileWith(t, strings.Replace(form, "S", sampleSecret, 1))); err != nil || string(word) != sampleSecret {
			t.Errorf("%q gives %q, %v", form, word, err)
		}
	}
}

func TestFileThatIsNoSecretIsRefusedByCauseAndNeverQuoted(t *testing.T) {
	wide := strings.Join(strings.Split(sampleSecret+"\r\n", ""), "\x00") + "\x00"
	for content, want := range map[string]string{
		"":                                      "is empty",
		utf8BOM + " \r\n":                       "is empty",
		sampleSecret[:15] + "\n":                "too short: 15 characters",
		sampleSecret + "\n" + sampleSecret:      "several lines",
		sampleSecret + " # ours":                "a space inside",
		`"` + sampleSecret + "\" \r\n":          "quotes",
		"\xff\xfe" + wide:                       "UTF-16 text",
		wide:                                    "UTF-16LE text",
		sampleSecret + "\u200b":                 "not printable ASCII",
		"\x08\x01\x12\x40\n\xfe" + sampleSecret: "binary",
		strings.Repeat(sampleSecret, 200):       "more than 4096 bytes",
	} {
		if _, err := readSecret(fileWith(t, content)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), sampleSecret[:8]) {
			t.Errorf("%.50q gives %v, want %q", content, err, want)
		}
	}
}

func TestNoCommandJoinsWithoutTheSecretThatItWasMeantToHave(t *testing.T) {
	for _, command := range [][]string{{"sub"}, {"pub"}, {"chat"}, {"bridge", "--expose"}} {
		launch(t, append(command, "t", "--secret=")...).exits(exitUsage, "--secret has no file name")
		launch(t, append(command, "t", "--secret", sampleSecret)...).exits(1, "--secret: cannot open the file").keptSecret()
	}
	launch(t, "sub", "t", "--secret", fileWith(t, sampleSecret[:15])).exits(1, "too short").keptSecret()
}

func TestCommandsAndGoProgramsMeetWithOneSecretFile(t *testing.T) {
	t.Parallel()
	text := utf8BOM + sampleSecret + "\r\n"
	sub := prepare(t, "sub", "t", "--count", "3", "--secret", fileWith(t, sampleSecret))
	sub.Env = append(os.Environ(), "GOLOG_LOG_LEVEL=error,gossip=debug")
	addr := sub.start().addr()

	wrong := launch(t, "pub", "t", "wrong", "--peer", addr, "--wait", "300ms", "--secret", fileWith(t, sampleSecret+"x"))
	wrong.exits(1, `no neighbor in topic "t" with the same --secret`).keptSecret()
	launch(t, "pub", "t", "none", "--peer", addr, "--wait", "300ms").exits(1, "not confirmed")
	launch(t, "pub", "t", "from pub", "--peer", addr, "--secret", fileWith(t, text)).exits(0).keptSecret()
	launchWithInput(t, "from chat\n", "chat", "t", "--peer", addr, "--secret", fileWith(t, sampleSecret+"\n")).exits(0).keptSecret()

	info, err := peer.AddrInfoFromString(addr)
	noError(t, err)
	word := bytes.TrimSpace(bytes.TrimPrefix([]byte(text), []byte("\ufeff"))) // as the manual has it
	topic, err := testutil.NewNetwork(t, testutil.TCP).AddNode().Join("t", gossip.WithSecret(word), gossip.WithBootstrap(*info))
	noError(t, err)
	noError(t, topic.Publish(t.Context(), []byte("from Go")))
	noError(t, topic.Leave(t.Context()))
	sub.exits(0).printed("from pub\nfrom chat\nfrom Go\n")
	sub.keptSecret()
}

func TestBridgeExposesAPrivateTopicOnlyWhenTold(t *testing.T) {
	file := fileWith(t, sampleSecret)
	launch(t, "bridge", "t", "--secret", file).exits(exitUsage, "pubsub has no secrets", "--expose")
	launch(t, "bridge", "t", "--expose").exits(exitUsage, "there is no --secret")
	gateway := launch(t, "bridge", "t", "--secret", file, "--expose")
	launch(t, "pub", "t", "hello", "--bridged", "--secret", file, "--peer", gateway.addr()).exits(0)
}
