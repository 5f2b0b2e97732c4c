package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fluxstrap/fluxstrap/internal/config"
)

var commands = []struct{ name, help string }{
	{config.CommandPlan, "Show what bootstrap would change; with --destroy, what uninstall would"},
	{config.CommandBootstrap, "Install, update or repair Flux, and wait until it has synced"},
	{config.CommandUninstall, "Remove Flux, and leave the workloads running"},
	{config.CommandKubeconfig, "Only obtain the kubeconfig, and write it to --kubeconfig-out"},
	{config.CommandVersion, "Print this version, and the default Flux version"},
}

// newCommand uses cobra for help and completion. The arguments are read by
// parseArgs, because pflag stops at the first mistake and all are to be reported.
func newCommand(p Process, execute func(flags map[string]string)) *cobra.Command {
	run := func(cmd *cobra.Command, _ []string) error {
		flags := parseArgs(p.Args)
		bare := len(p.Args) == 0 && p.Env.Get("FLUXSTRAP_COMMAND") == "" && p.Env.Get("GITHUB_ACTIONS") == "" && p.Env.Get("INPUT_COMMAND") == ""
		if _, help := flags["help"]; help {
			return cmd.Help()
		} else if bare {
			_ = cmd.Help()
		}
		execute(flags)
		return nil
	}
	root := &cobra.Command{
		Use: "fluxstrap", Short: "Plan, bootstrap and uninstall Flux from a CI job",
		Args: cobra.ArbitraryArgs, DisableFlagParsing: true, SilenceErrors: true, SilenceUsage: true, RunE: run,
	}
	for _, c := range commands {
		root.AddCommand(&cobra.Command{Use: c.name, Short: c.help, DisableFlagParsing: true, RunE: run})
	}
	for _, group := range config.Groups() {
		for _, input := range group.Inputs {
			if input.Boolean {
				root.PersistentFlags().Bool(input.Name, input.Default == "true", input.Help)
			} else {
				root.PersistentFlags().String(input.Name, input.Default, input.Help)
			}
		}
	}
	root.SetArgs(append([]string{}, p.Args...))
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)
	return root
}

// parseArgs reads `command --name value --name=value --switch`. It refuses
// nothing: config.Load names whatever is unknown, beside the other bad inputs.
func parseArgs(args []string) map[string]string {
	switches := map[string]bool{"help": true}
	for _, group := range config.Groups() {
		for _, input := range group.Inputs {
			switches[input.Name] = input.Boolean
		}
	}
	flags := map[string]string{}
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		switch {
		case arg == "-h":
			arg = "--help"
		case arg == "--version":
			arg = "--command=version"
		case !strings.HasPrefix(arg, "-") && flags["command"] == "":
			arg = "--command=" + arg
		case !isFlag(arg):
			flags[config.StrayArgument] = arg
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		switch takesNext := len(args) > 0 && !isFlag(args[0]); {
		case hasValue:
		case switches[name] && (!takesNext || !slices.Contains([]string{"true", "false", "yes", "no", ""}, strings.ToLower(args[0]))):
			value = "true"
		case takesNext:
			value, args = args[0], args[1:]
		default:
			value = config.MissingValue
		}
		flags[name] = value
	}
	return flags
}

// isFlag tells --name from a value that starts with a hyphen, such as a key or a YAML list.
func isFlag(arg string) bool {
	name := strings.TrimPrefix(strings.TrimPrefix(arg, "-"), "-")
	return name != arg && name != "" && (name[0]|0x20) >= 'a' && (name[0]|0x20) <= 'z'
}
