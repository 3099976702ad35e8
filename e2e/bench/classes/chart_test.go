package classes

import (
	"encoding/xml"
	"fmt"
	"html"
	"strings"
	"testing"
)

// measured is a row's ratios, by column. One that was not measured is zero.
type measured struct {
	row
	ratios []float64
}

// chart draws a bar for each ratio. A bar that fills its column stands for one Redis's rate, or more.
func chart(results []measured) string {
	const titles, barWidth, columnWidth, lineHeight, top = 430, 90, 135, 17, 44
	var svg strings.Builder
	width, height := titles+len(columns)*columnWidth, top+len(results)*lineHeight
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`+"\n", width, height)
	fmt.Fprintf(&svg, `<rect width="%d" height="%d" fill="#fff"/>`+"\n", width, height)
	for i, c := range columns {
		clients := fmt.Sprint(c.clients, " clients")
		if c.clients == 1 {
			clients = "1 client"
		}
		fmt.Fprintf(&svg, `<text x="%d" y="16" font-weight="bold">%s</text><text x="%[1]d" y="30">%[3]s values</text>`+"\n", titles+i*columnWidth, clients, c.name)
	}
	for line, r := range results {
		y := top + line*lineHeight
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, titles-10, y+10, html.EscapeString(r.title))
		for i, ratio := range r.ratios {
			if x := titles + i*columnWidth; ratio > 0 {
				fmt.Fprintf(&svg, `<path d="M%d %dh%dv12H%[1]dz" fill="#e6e9ed"/><path d="M%[1]d %[2]dh%.0[4]fv12H%[1]dz" fill="#2b6cb0"/><text x="%[5]d" y="%[6]d">%.2[7]f</text>`,
					x, y, barWidth, barWidth*min(ratio, 1), x+barWidth+4, y+10, ratio)
			}
		}
		svg.WriteString("\n")
	}
	return svg.String() + "</svg>\n"
}

func TestChartHasEachMeasuredRatioAndItsTitleAsText(t *testing.T) {
	var got struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(chart([]measured{{row{title: "a <b> & c"}, []float64{0.5, 0, 1.25}}})), &got); err != nil {
		t.Fatal(err)
	}
	if texts := strings.Join(got.Texts, "|"); !strings.HasSuffix(texts, "|a <b> & c|0.50|1.25") {
		t.Errorf("the chart says %s", texts)
	}
}
