/* The parts of the web page, as C strings. cmake/Page.cmake makes them. */
        .section .rodata
        .globl  hugefirst_page_style, hugefirst_page_body, hugefirst_page_script
hugefirst_page_style:
        .incbin "page.css"
        .byte   0
hugefirst_page_body:
        .incbin "page.html"
        .byte   0
hugefirst_page_script:
        .incbin "page.js"
        .byte   0

        .section .note.GNU-stack, "", @progbits
