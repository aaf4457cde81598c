"""Text that tries to get out of wherever it is put."""

import re

HOSTILE = (
    '</text></td><script>document.title="owned"</script><img src=x onerror=alert(1)>'
    '"] --> x; %%{init:{}}%% `**a**` $$b$$ fa:fa-c #35; [red]d[/bold] :smile: '
    "\x1b[2J\x1b]0;e\x07\x9b\u202e\u2028\r\nend"
)
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u202e]")


def stays_text(result):
    printed = result.stdout + result.stderr
    return "[red]d[/bold] :smile:" in printed and not CONTROLS.search(printed)
