# promtool, which judges `report --prometheus`, and GNU time for the benchmark's memory figure.

.PHONY: report-packages
test bench: report-packages
report-packages: packages
	@tests/cluster/need prometheus time
