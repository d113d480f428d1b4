# Scheduled departures from New York in 2013. CREDIT.md names the source.
data:
  user: aircraft
  time: departure
  mark: destination
  window: 28d
  timezone: America/New_York
