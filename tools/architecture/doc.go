// Package architecture holds the tests of the import rules, and of what must compile on other platforms.
package architecture
