//go:build e2e

// Package tutorial types the commands of docs/tutorial.md into make demo KEEP=1, and compares what they print
// with what the page shows.
package tutorial

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// step is one command of the tutorial, with the lines of output that the page shows for it.
type step struct {
	command string
	shown   []string
}

// endOfStep is printed after each command, followed by its exit code.
const endOfStep = "--- exit code "

var codeBlock = regexp.MustCompile("(?s)```(sh|console)\n(.*?)```")

// variable matches what differs between runs.
var variable = regexp.MustCompile(strings.Join([]string{
	`hello-\w+-\w+ n[123] [\d.]+`, // which pod answers
	`198\.19\.\d+\.\d+`,           // a cluster IP
	`:\d+/TCP +\w+`,               // a node port, and an age
	`pool/lan +n[123] `,           // which node holds the address
	`^n[12] n[23]\n`,              // which two nodes are left
}, "|"))

func readSteps(t *testing.T) []step {
	page, err := os.ReadFile("../../docs/tutorial.md")
	if err != nil {
		t.Fatal(err)
	}
	var steps []step
	for _, block := range codeBlock.FindAllStringSubmatch(string(page), -1) {
		if block[1] == "sh" {
			steps = append(steps, step{command: block[2]})
			continue
		}
		for line := range strings.Lines(block[2]) {
			if command, isCommand := strings.CutPrefix(line, "$ "); isCommand {
				steps = append(steps, step{command: command})
			} else if line != "…\n" {
				last := &steps[len(steps)-1]
				last.shown = append(last.shown, line)
			}
		}
	}
	return steps
}

func normalize(line string) string {
	return strings.Join(strings.Fields(variable.ReplaceAllString(line, "* ")), " ")
}

func TestTheTutorialWorksWordForWord(t *testing.T) {
	steps := readSteps(t)
	if len(steps) == 0 {
		t.Fatal("the tutorial has no commands")
	}
	// The first marker separates the demo's own output from that of the first step.
	script := fmt.Sprintf("exec 2>&1\necho %s0\n", endOfStep)
	for _, s := range steps {
		script += fmt.Sprintf("%secho %s$?\n", s.command, endOfStep)
	}

	demo := exec.CommandContext(t.Context(), "make", "--no-print-directory", "-C", "../..", "demo", "KEEP=1")
	demo.Stdin = strings.NewReader(script)
	transcript, err := demo.CombinedOutput()
	t.Logf("%s", transcript)
	if err != nil {
		t.Fatalf("make demo: %v", err)
	}

	marker := regexp.MustCompile(endOfStep + `(\d+)\n`)
	codes := marker.FindAllStringSubmatch(string(transcript), -1)
	outputs := marker.Split(string(transcript), -1)
	if len(codes) != len(steps)+1 {
		t.Fatalf("%d of %d commands ran", len(codes)-1, len(steps))
	}
	for i, s := range steps {
		s.check(t, codes[i+1][1], outputs[i+1])
	}
}

// check requires success, and the lines that the page shows in the same order.
func (s step) check(t *testing.T, code, output string) {
	want := "0"
	if s.command == "berth doctor\n" {
		want = "1" // it runs while the Service is pending
	}
	if code != want {
		t.Errorf("$ %sexited with %s, want %s", s.command, code, want)
	}

	var printed []string
	for line := range strings.Lines(output) {
		printed = append(printed, normalize(line))
	}
	for _, line := range s.shown {
		at := slices.Index(printed, normalize(line))
		if at < 0 {
			t.Errorf("$ %sdid not print %q in:\n%s", s.command, line, output)
			return
		}
		printed = printed[at+1:]
	}
}
