package ui

import (
	"strings"

	"berth.dev/berth/internal/ops/status"
)

// servingNote is something to say about where connections go. One cause usually concerns many Services.
type servingNote struct {
	text string
	// isWarning is false for what the administrator has asked for, or cannot change.
	isWarning bool
}

// servingMessages has one line for each note, with the Services that it concerns.
func (s Style) servingMessages(services []status.Service) string {
	var notes []servingNote
	subjects := map[servingNote][]string{}
	for _, service := range services {
		for _, note := range servingNotes(service) {
			if subjects[note] == nil {
				notes = append(notes, note)
			}
			subjects[note] = append(subjects[note], service.Key())
		}
	}

	var out strings.Builder
	for _, note := range notes {
		text := Abbreviate(subjects[note]) + ": " + note.text
		if note.isWarning {
			out.WriteString(s.markedLine(Yellow, markWarning, text))
		} else {
			out.WriteString(s.markedLine(Plain, markHint, text))
		}
	}
	return out.String()
}

func servingNotes(service status.Service) []servingNote {
	var notes []servingNote
	for _, node := range service.DownNodes {
		text := "Node " + node + " does not answer the other nodes, although Kubernetes still lists its pods. Check it."
		notes = append(notes, servingNote{text: text, isWarning: true})
	}

	limit := service.SteeringLimit
	if limit == nil {
		return notes
	}
	isConditionShown := conditionColor(service.Condition) != Green
	if isConditionShown && strings.Contains(service.Message, limit.Message) {
		return notes
	}
	text := limit.Message
	if len(limit.Nodes) > 0 {
		text += " This concerns " + Abbreviate(limit.Nodes) + "."
	}
	return append(notes, servingNote{text: text, isWarning: !limit.Expected})
}
