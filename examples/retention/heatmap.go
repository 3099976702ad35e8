package main

import (
	"fmt"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

// The layout, in pixels.
const (
	margin, left, top     = 20, 180, 96
	cellWidth, cellHeight = 60, 30
)

// heatMap draws rows of a cohort's size and its retained users, as SVG.
func heatMap(table [][]int64) []byte {
	width, height := left+cellWidth*(len(table[0])-1)+margin, top+cellHeight*len(table)+margin
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", width, height)
	svg = fmt.Appendf(svg, `<rect width="%d" height="%d" fill="#fff"/>`+"\n", width, height)
	text := func(x, y int, attributes string, words any) {
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" %s>%v</text>`+"\n", x, y, attributes, words)
	}
	const grey = `fill="#555"`
	text(margin, 32, `font-size="17" font-weight="bold"`, "Share of each week's new users who came back")
	text(margin, 52, grey, "Generated data. Each row is one BITSPAN.RETENTION over keys in different slots.")
	text(margin, top-10, grey, "Signed up")
	text(left-14, top-10, grey+` text-anchor="end"`, "Users")

	best := 0.0
	for _, row := range table {
		best = max(best, float64(row[1])/float64(row[0]))
	}
	for i, row := range table {
		y := top + i*cellHeight
		text(margin, y+19, grey, demo.Date(7*i))
		text(left-14, y+19, grey+` text-anchor="end"`, row[0])
		for week, users := range row[1:] {
			x, share := left+week*cellWidth, float64(users)/float64(row[0])
			if i == 0 {
				text(x+cellWidth/2, top-10, grey+` text-anchor="middle"`, fmt.Sprint("Week ", week+1))
			}
			depth, ink := share/best, "#111"
			if depth > 0.65 {
				ink = "#fff"
			}
			svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%d" height="%d" rx="2" fill="rgb(%.0f,%.0f,%.0f)"/>`+"\n",
				x+1, y+1, cellWidth-2, cellHeight-2, 247-239*depth, 251-181*depth, 255-105*depth)
			text(x+cellWidth/2, y+19, `text-anchor="middle" fill="`+ink+`"`, fmt.Sprintf("%.0f%%", 100*share))
		}
	}
	return append(svg, "</svg>\n"...)
}
