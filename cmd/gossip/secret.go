package main

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/secret"
)

const (
	newSecretSize = 32
	maxSecretFile = 4 << 10
)

func newSecretCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "secret FILE",
		Short: "Make the secret of a private topic",
		Long: `Write a new random secret to FILE, which only you can read. An existing file is left alone.

Give each member a copy, to pass as --secret FILE.`,
		Example: `  gossip secret team.secret
  gossip chat plans --secret team.secret`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" || args[0] == "-" {
				return errors.New("the name of one new file is required")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			random := make([]byte, newSecretSize)
			_, _ = rand.Read(random) // It never fails.
			err := createPrivate(args[0], fmt.Appendf(nil, "%x\n", random))
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists, and is left as it is: name a new file", args[0])
			} else if err == nil {
				newConsole(cmd.ErrOrStderr()).printf("wrote a new secret to %s; give each member a copy, to pass as --secret FILE", args[0])
			}
			return err
		},
	}
}

// readSecret returns the one word in a file. No error quotes the file, or a path that
// cannot be opened, which may be the secret itself.
func readSecret(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot open the file: %w (give the name of a file, such as 'gossip secret FILE' makes)", errors.Unwrap(err))
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxSecretFile+1))
	if err != nil {
		return nil, err
	}
	word, err := parseSecret(text)
	if err != nil {
		return nil, fmt.Errorf("%s %w; a secret is one word of ASCII, such as 'gossip secret FILE' makes", path, err)
	}
	return word, nil
}

// parseSecret drops what editors and shells put around a word. It refuses what they may
// have changed inside it, which would silently be another secret.
func parseSecret(text []byte) ([]byte, error) {
	word := bytes.TrimSpace(bytes.TrimPrefix(text, []byte(utf8BOM)))
	words := bytes.Fields(word)
	odd := func(r rune) bool { return r < '!' || r > '~' }
	switch wide := wideEncoding(text, bufio.NewReader(nil)); {
	case len(text) > maxSecretFile:
		return nil, fmt.Errorf("has more than %d bytes", maxSecretFile)
	case wide != "":
		return nil, fmt.Errorf("is %s text: convert it, as with 'iconv -f %[1]s -t UTF-8'", wide)
	case len(word) == 0:
		return nil, errors.New("is empty")
	case bytes.ContainsFunc(bytes.Join(words, nil), odd):
		return nil, errors.New("holds binary data, or a character that is not printable ASCII")
	case bytes.ContainsAny(word, "\r\n"):
		return nil, errors.New("has several lines of text")
	case len(words) > 1:
		return nil, errors.New("has a space inside its text")
	case (word[0] == '"' || word[0] == '\'') && word[len(word)-1] == word[0]:
		return nil, errors.New("has quotes around its text")
	case len(word) < secret.MinSize:
		return nil, fmt.Errorf("is too short: %d characters, and at least %d random ones are needed", len(word), secret.MinSize)
	}
	return word, nil
}
