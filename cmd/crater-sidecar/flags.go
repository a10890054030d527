package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// parseChoice reads a flag's value in either case. Empty stands for no choice.
func parseChoice[T ~string](flag, value string, allowed []T) (T, error) {
	if value == "" {
		return "", nil
	}
	chosen, err := parseChoices(flag, []string{value}, allowed)
	if err != nil {
		return "", err
	}
	return chosen[0], nil
}

func parseChoices[T ~string](flag string, values []string, allowed []T) ([]T, error) {
	var chosen []T
	for _, value := range values {
		choice := T(strings.ToLower(strings.TrimSpace(value)))
		if !slices.Contains(allowed, choice) {
			return nil, usageError{fmt.Errorf("--%s is %q: use %s", flag, value, joinChoices(allowed))}
		}
		chosen = append(chosen, choice)
	}
	return chosen, nil
}

func joinChoices[T ~string](choices []T) string {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return strings.Join(names, ", ")
}

// refuseEmpty reports a flag that was given with no value. That is most likely an unset shell
// variable, which must not send a prune to the host's defaults or widen an answer.
func refuseEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
			return usageError{fmt.Errorf("--%s is empty: give it a value, or leave it out", name)}
		}
	}
	return nil
}

var errTwoForms = usageError{errors.New("--json and --markdown are two forms of the output: use one of them")}
