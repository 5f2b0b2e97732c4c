// Command install installs the named test programs, or all of them, and prints their paths.
package main

import (
	"fmt"
	"os"

	"github.com/fluxstrap/fluxstrap/test/tools"
)

func main() {
	names := os.Args[1:]
	if len(names) == 0 {
		names = tools.Names()
	}
	for _, name := range names {
		path, err := tools.Path(name)
		if err != nil {
			fmt.Fprintln(os.Stderr, "tools:", err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
