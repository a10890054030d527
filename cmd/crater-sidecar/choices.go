package main

import (
	"fmt"
	"slices"
	"strings"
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
