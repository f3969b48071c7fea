def report_files(cube, summary):
    return {}
