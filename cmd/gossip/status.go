package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/report"
	"github.com/golibp2pgossip/go-libp2p-gossip/status"
)

const statusAddrHint = "give the host and port of a node's --metrics, such as 127.0.0.1:9090"

type statusCommand struct {
	json    bool
	topics  []string
	timeout time.Duration
}

func newStatusCommand() *cobra.Command {
	var c statusCommand
	cmd := &cobra.Command{
		Use:   "status ADDR",
		Short: "Show what a running node is doing, or why it is alone",
		Long: `Ask a running node for its peers, publishers and readers. ADDR is the host and port
of its --metrics listener, or the URL of a program's status handler.

The first line sums it up. If the node is alone, it says why and what to do.`,
		Example: `  gossip sub news --metrics 127.0.0.1:9090

  # In another terminal
  gossip status 127.0.0.1:9090
  gossip status :9090 --json`,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) == 0:
				return errors.New("an address is required: " + statusAddrHint)
			case len(args) > 1:
				return fmt.Errorf("unexpected argument %q after the address; to pick a topic, use --topic", args[1])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd, args[0]) },
	}
	cmd.Flags().BoolVar(&c.json, "json", false, "print the node's JSON document as it is")
	cmd.Flags().StringArrayVar(&c.topics, "topic", nil, "show only the topic `NAME` (repeatable)")
	cmd.Flags().DurationVar(&c.timeout, "timeout", 10*time.Second, "give up after `DURATION`")
	return cmd
}

func (c *statusCommand) run(cmd *cobra.Command, addr string) error {
	target, err := statusURL(addr)
	if err != nil {
		return err
	}
	if c.timeout <= 0 {
		return usagef("--timeout %v is not positive", c.timeout)
	}
	if len(c.topics) > 0 {
		query := target.Query()
		query["topic"] = c.topics
		target.RawQuery = query.Encode()
	}
	ctx, cancel := context.WithTimeoutCause(cmd.Context(), c.timeout, fmt.Errorf("no whole answer from %s within %v", target.Host, c.timeout))
	defer cancel()
	body, err := fetchStatus(ctx, target)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return err
	}
	doc, err := decodeStatus(body)
	switch {
	case err != nil:
		return fmt.Errorf("%s %w", target.Redacted(), err)
	case len(doc.Topics) == 0 && len(c.topics) > 0:
		return fmt.Errorf("--topic %q at %s: %s", c.topics, target.Host, fault.Printable(doc.Summary, maxSentence))
	case !c.json:
		body = formatStatus(doc)
	case isTerminal(cmd.OutOrStdout()):
		body = escapeJSON(body)
	}
	_, err = cmd.OutOrStdout().Write(body)
	return err
}

// statusURL takes an address as --metrics does, or as the node prints it, or a handler's own URL.
func statusURL(addr string) (*url.URL, error) {
	text := strings.TrimSpace(addr)
	if strings.HasPrefix(text, "/") {
		return nil, usagef("%q is a multiaddr or a path, not an HTTP listener: %s", text, statusAddrHint)
	}
	if _, err := strconv.ParseUint(text, 10, 16); err == nil {
		text = ":" + text
	}
	full := strings.Contains(text, "://")
	if !full {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, usagef("%q is not an address: %s", addr, statusAddrHint)
	}
	if port, _ := strconv.ParseUint(u.Port(), 10, 16); (u.Port() != "" || !full) && (port == 0 || u.Port() != strconv.FormatUint(port, 10)) {
		return nil, usagef("%q has no port from 1 to 65535: %s", addr, statusAddrHint)
	}
	// A node that listens on every interface prints an address that cannot be dialled everywhere.
	if host := u.Hostname(); host == "" || net.ParseIP(host).IsUnspecified() {
		u.Host = strings.TrimSuffix(net.JoinHostPort("127.0.0.1", u.Port()), ":")
	}
	path := strings.TrimSuffix(u.Path, "/")
	if prefix, pasted := strings.CutSuffix(path, metricsPath); pasted || path == "" {
		u.Path = prefix + status.Path
	}
	return u, nil
}

// get asks one host, and follows no redirect to another.
func get(ctx context.Context, u *url.URL) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return client.Do(request)
}

func fetchStatus(ctx context.Context, u *url.URL) ([]byte, error) {
	response, err := get(ctx, u)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" {
			return nil, fmt.Errorf("cannot reach %s: %w; is a node running with --metrics on that address?", u.Host, dial.Err)
		}
		if errors.Is(err, http.ErrSchemeMismatch) {
			return nil, fmt.Errorf("%s answers in plain HTTP: leave out the https://", u.Host)
		}
		if u.Scheme == "https" {
			return nil, fmt.Errorf("HTTPS with %s failed: %.200s", u.Host, failed.Err.Error())
		}
		return nil, fmt.Errorf("%s does not answer in HTTP: %.200s; give the port of --metrics, not that of --listen", u.Host, failed.Err.Error())
	} else if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case code == http.StatusNotFound && hasGossipMetrics(ctx, *u):
		return nil, fmt.Errorf("the node at %s serves metrics but no status: it is an older release, or a program that has not mounted status.Handler at %s", u.Host, u.EscapedPath())
	case response.Header.Get("Location") != "" && code != http.StatusOK:
		return nil, fmt.Errorf("%s redirects to %.200q: if that is the node's status, give that URL", u.Redacted(), response.Header.Get("Location"))
	case code != http.StatusOK:
		return nil, fmt.Errorf("%s answers %d %s, not a node's status: %s", u.Redacted(), code, http.StatusText(code), statusAddrHint)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, report.MaxSize+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("the answer of %s broke off: %w", u.Host, err)
	case len(body) > report.MaxSize:
		return nil, fmt.Errorf("the answer of %s is over %v, which no node's status is", u.Host, byteSize(report.MaxSize))
	}
	return body, nil
}

// hasGossipMetrics tells a node without the endpoint from another server.
func hasGossipMetrics(ctx context.Context, u url.URL) bool {
	u.Path, u.RawQuery = strings.TrimSuffix(u.Path, status.Path)+metricsPath, ""
	response, err := get(ctx, &u)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(io.LimitReader(response.Body, report.MaxSize)) // A part may be enough.
	return bytes.Contains(page, []byte("libp2p_gossip_"))
}

// decodeStatus returns an error that follows the name of the server.
func decodeStatus(body []byte) (doc report.Document, err error) {
	var head struct {
		Format string `json:"format"`
	}
	family, _, _ := strings.Cut(report.Format, "/")
	switch err := json.Unmarshal(body, &head); {
	case err != nil || !strings.HasPrefix(head.Format, family+"/"):
		return doc, fmt.Errorf("is not a gossip node's status: it begins %.40q", body)
	case head.Format != report.Format:
		return doc, fmt.Errorf("has the format %.40q, and this command reads %q: use a newer release", head.Format, report.Format)
	case tooManyValues(body):
		return doc, errors.New("lists more than any node's status does")
	}
	if err := json.Unmarshal(body, &doc); err != nil {
		return doc, fmt.Errorf("is a garbled status: %.200s", err.Error())
	}
	return doc, nil
}

// tooManyValues keeps a list of empty objects from taking gigabytes once it is decoded.
func tooManyValues(body []byte) bool {
	tokens := json.NewDecoder(bytes.NewReader(body))
	for range report.MaxTokens {
		if _, err := tokens.Token(); err != nil {
			return false
		}
	}
	return true
}

// escapeJSON spells out the characters that JSON lets through and a terminal would obey.
func escapeJSON(doc []byte) (escaped []byte) {
	for _, r := range string(doc) {
		switch {
		case r == '\r': // It can only stand between values.
		case r != '\n' && isControl(r):
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		default:
			escaped = append(escaped, string(r)...)
		}
	}
	return escaped
}
