package awssim

import (
	"encoding/xml"
	"strings"
)

// Element is a part of a reply. Its methods take nil for one that is missing.
type Element struct {
	XMLName  xml.Name
	Children []*Element `xml:",any"`
	Text     string     `xml:",chardata"`
}

func element(name, text string, children ...*Element) *Element {
	return &Element{XMLName: xml.Name{Local: name}, Text: text, Children: children}
}

// Find is the element of that name that is nearest the top.
func (e *Element) Find(name string) *Element {
	for level := e.items(); len(level) > 0; {
		var next []*Element
		for _, child := range level {
			if child.XMLName.Local == name {
				return child
			}
			next = append(next, child.Children...)
		}
		level = next
	}
	return nil
}

func (e *Element) items() []*Element {
	if e == nil {
		return nil
	}
	return e.Children
}

// List gives the items of a list.
func (e *Element) List(name string) []*Element { return e.Find(name).items() }

// Get gives an element's text.
func (e *Element) Get(name string) string {
	if found := e.Find(name); found != nil {
		return strings.TrimSpace(found.Text)
	}
	return ""
}

// Texts gives a list of plain values, or one field of each item of a list.
func (e *Element) Texts(list, field string) (texts []string) {
	for _, item := range e.List(list) {
		if field == "" {
			texts = append(texts, strings.TrimSpace(item.Text))
		} else {
			texts = append(texts, item.Get(field))
		}
	}
	return texts
}

// Pairs reads a list of keys and values.
func (e *Element) Pairs(list string) map[string]string {
	pairs := map[string]string{}
	for _, item := range e.List(list) {
		pairs[item.Get("Key")] = item.Get("Value")
	}
	return pairs
}
