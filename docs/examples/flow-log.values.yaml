daemon:
  flowLog: {enabled: true, linesPerSecond: 200}
