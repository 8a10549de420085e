HOSTILE = "<b>x</b></script><img src=x onerror=attacked=1><!--<script>[/red]{{7*7}}&amp;%{x}"
