"""One run from end to end: it joins spec, data, runner and judge, and writes run.json."""
