from reliax.reports.build import write_report as write_report
