/* The parts of the web page, as C strings. */
        .section .rodata
        .globl  hugefirst_page_style, hugefirst_page_body, hugefirst_page_script
hugefirst_page_style:
        .incbin "third_party/charts.min.css"
        .incbin "cli/report/page.css"
        .byte   0
hugefirst_page_body:
        .incbin "cli/report/page.html"
        .byte   0
hugefirst_page_script:
        .ascii  "/* Contains uPlot (MIT, Leon Sorokin), d3-flame-graph (Apache-2.0, Martin Spier) and D3 (ISC and BSD, Mike Bostock). */\n"
        .incbin "third_party/charts.min.js"
        .incbin "cli/report/page.js"
        .byte   0

        .section .note.GNU-stack, "", @progbits
