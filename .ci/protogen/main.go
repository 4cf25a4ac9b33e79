// Protogen does the work of protoc and protoc-gen-go, so that regenerating the
// wire types needs only Go. It writes NAME.pb.go beside NAME.proto.
//
//	protogen path/to/NAME.proto
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/bufbuild/protocompile"
	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: protogen FILE.proto")
		os.Exit(2)
	}
	if err := generate(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "protogen:", err)
		os.Exit(1)
	}
}

func generate(path string) error {
	dir := filepath.Dir(path)
	// The name keys protobuf's process-wide registry, where a clash with another
	// library's "gossip.proto" panics. So it carries the module's name.
	name := "go-libp2p-gossip/" + filepath.Base(dir) + "/" + filepath.Base(path)
	source, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	compiler := protocompile.Compiler{
		Resolver: &protocompile.SourceResolver{
			Accessor: protocompile.SourceAccessorFromMap(map[string]string{name: string(source)}),
		},
		SourceInfoMode: protocompile.SourceInfoStandard, // keeps the comments
	}
	files, err := compiler.Compile(context.Background(), name)
	if err != nil {
		return err
	}

	plugin, err := protogen.Options{}.New(&pluginpb.CodeGeneratorRequest{
		FileToGenerate: []string{name},
		ProtoFile:      []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(files[0])},
	})
	if err != nil {
		return err
	}
	gengo.GenerateFile(plugin, plugin.FilesByPath[name])
	response := plugin.Response()
	if response.Error != nil {
		return errors.New(response.GetError())
	}
	code := response.GetFile()[0]
	return os.WriteFile(filepath.Join(dir, filepath.Base(code.GetName())), []byte(code.GetContent()), 0o644)
}
