package interop

import (
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const modulePath = "github.com/golibp2pgossip/go-libp2p-gossip"

// A newcomer has go, git and the repository's URL, and works outside the checkout.
type newcomer struct {
	env []string
	url string
}

func TestInstalled(t *testing.T) {
	n := newNewcomer(t)
	examples, err := filepath.Glob("../examples/*/main.go")
	check(t, err)
	if len(examples) == 0 {
		t.Fatal("there are no examples")
	}

	// The go command makes a module's zip of the commit, which has rules of its own:
	// no replace directive, no nested module, no symbolic link, and no odd file name.
	t.Run("FromAGitURL", func(t *testing.T) {
		n.installAndRunDemo(t, t.TempDir(), modulePath+"/cmd/gossip@main")
		for _, example := range examples {
			n.runExample(t, t.TempDir(), modulePath+"/examples/"+filepath.Base(filepath.Dir(example))+"@main")
		}
		n.runReadmeProgram(t, t.TempDir(), "get", modulePath+"@main")
	})

	t.Run("FromAClone", func(t *testing.T) {
		clone, app := t.TempDir(), t.TempDir()
		n.run(t, clone, "git", "clone", "--quiet", n.url, ".")
		n.installAndRunDemo(t, clone, "./cmd/gossip")
		n.runReadmeProgram(t, app, "mod", "edit", "-require", modulePath+"@v0.0.0", "-replace", modulePath+"="+clone)
		// Each example is a single file that works in anybody's module.
		for _, example := range examples {
			n.saveMain(t, app, readText(t, example))
			n.runExample(t, app, ".")
		}
	})
}

// newNewcomer commits the working tree to a repository of its own, so what is tested
// is what is here, committed or not.
func newNewcomer(t *testing.T) *newcomer {
	t.Helper()
	root, err := filepath.Abs("..")
	check(t, err)
	n := &newcomer{env: os.Environ()}
	// This fills the usual module cache, which is the newcomer's only source of dependencies.
	n.run(t, root, "go", "mod", "tidy", "-diff")
	downloads := filepath.Join(n.run(t, root, "go", "env", "GOMODCACHE"), "cache", "download")

	repository := t.TempDir()
	n.url = fileURL(repository)
	n.env = append(n.env,
		"GIT_CONFIG_GLOBAL="+filepath.Join(t.TempDir(), "gitconfig"),
		"GIT_ALLOW_PROTOCOL=file",
		// With a fixed date, the same files are the same version, which the build cache knows.
		"GIT_AUTHOR_DATE=2026-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2026-01-01T00:00:00Z",
		"GOPRIVATE="+modulePath, "GONOPROXY="+modulePath, "GOPROXY="+fileURL(downloads), "GOSUMDB=off", "GOWORK=off",
		// Our made-up version must not get into the usual module cache. -modcacherw lets this
		// one be removed, and -trimpath keeps its path from spoiling the build cache.
		"GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw -trimpath",
	)
	git := func(args ...string) string { return n.run(t, repository, "git", args...) }
	git("config", "--global", "url."+n.url+".insteadOf", "https://"+modulePath)
	git("init", "--quiet", "--initial-branch=main")
	git("--work-tree", root, "add", "--all")
	git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message=Snapshot")
	return n
}

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String()
}

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// run returns the output of a program that must succeed.
func (n *newcomer) run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := command(t, program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, n.env, new(strings.Builder)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, cmd.Stderr)
	}
	return strings.TrimSpace(string(out))
}

// with returns a newcomer who has set one more variable.
func (n newcomer) with(name, value string) *newcomer {
	n.env = append(slices.Clip(n.env), name+"="+value)
	return &n
}

func (n *newcomer) installAndRunDemo(t *testing.T, dir, pkg string) {
	t.Helper()
	bin := t.TempDir()
	n.with("GOBIN", bin).run(t, dir, "go", "install", pkg)
	if out := n.run(t, t.TempDir(), filepath.Join(bin, "gossip"), "demo"); !strings.Contains(out, "caught up") {
		t.Errorf("the demo printed:\n%s", out)
	}
}

// runExample goes by the exit status, since an example checks what it shows.
func (n *newcomer) runExample(t *testing.T, dir, pkg string) {
	t.Helper()
	temp := t.TempDir()
	files := func() string {
		here, err := filepath.Glob(filepath.Join(dir, "*"))
		check(t, err)
		temporary, err := filepath.Glob(filepath.Join(temp, "*"))
		check(t, err)
		return strings.Join(append(here, temporary...), " ")
	}
	before := files()
	if n.with("TMPDIR", temp).run(t, dir, "go", "run", pkg) == "" {
		t.Errorf("%s printed nothing", pkg)
	}
	if after := files(); after != before {
		t.Errorf("%s left files behind: there were %q, and are %q", pkg, before, after)
	}
}

// runReadmeProgram makes dir a module, which gets ours by the go command given.
func (n *newcomer) runReadmeProgram(t *testing.T, dir string, require ...string) {
	t.Helper()
	program := regexp.MustCompile("(?s)```go\n(package main\n.*?)```").FindStringSubmatch(readText(t, "../README.md"))
	if program == nil {
		t.Fatal("README.md shows no program")
	}
	output := regexp.MustCompile(`// Output:\n((?:\t// .*\n)+)`).FindStringSubmatch(program[1])
	if output == nil {
		t.Fatal("the README's program does not say what it prints")
	}
	n.run(t, dir, "go", "mod", "init", "example.com/app")
	n.run(t, dir, "go", require...)
	n.saveMain(t, dir, program[1])
	want := strings.TrimSpace(strings.ReplaceAll(output[1], "\t// ", ""))
	if got := n.run(t, dir, "go", "run", "."); got != want {
		t.Errorf("the README's program printed:\n%s\nwant:\n%s", got, want)
	}
}

func (n *newcomer) saveMain(t *testing.T, dir, program string) {
	t.Helper()
	check(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600))
	n.run(t, dir, "go", "mod", "tidy")
}
