"""Grammars of custom tools."""

PATCH = r"""
start: "*** Begin" LF hunk+ "*** End" LF?   // a comment
hunk: "*** Add: " name LF line+
    | "*** Delete: " name LF
name: /(.+)/
line: "+" /(.*)/ LF -> added
%import common.LF
"""
SUMS = r"""
?start: term (("+" | "-") term)*
term: NUMBER | STRING | "(" start ")" | "call"i [NOTE "\n"]
NOTE: /#[^\n]*/
%import common (NUMBER, WS_INLINE)
%import common.ESCAPED_STRING -> STRING
%ignore WS_INLINE
"""
