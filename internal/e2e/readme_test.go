package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReadmeShowsTheCompiledExample(t *testing.T) {
	noLeaks(t)
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join("..", "..", name))
		must(t, err)
		return strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	program := strings.NewReplacer("package gossip_test", "package main", "func Example()", "func main()").Replace(read("example_test.go"))
	if !strings.Contains(read("README.md"), "```go\n"+program+"```") {
		t.Fatalf("README.md should show:\n%s", program)
	}
}
