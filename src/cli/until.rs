//! `--until`: the end of the window in which a rollout may work.

use std::time::Duration;

use jiff::civil::{DateTime, Time};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

const FORMS: &str = "give a time of day (06:00), a date and time (2027-03-01T06:00, or with Z or an offset) or a duration (45m)";

/// The time of day that is nearest to `now`. A run that starts late must not take it for tomorrow's.
fn nearest(time: Time, now: &ZonedDateTime) -> Option<Timestamp> {
    let days = [
        now.date().yesterday().ok()?,
        now.date(),
        now.date().tomorrow().ok()?,
    ];
    let moments = days.into_iter().flat_map(|day| {
        day.to_datetime(time)
            .to_zoned_datetime(now.time_zone().clone())
    });
    moments
        .map(|moment| moment.timestamp())
        .min_by_key(|moment| moment.duration_since(now.timestamp()).abs())
}

fn end(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    if let Ok(moment) = text.parse::<Timestamp>() {
        return Some(moment);
    }
    if !text.contains(':') {
        return now
            .timestamp()
            .checked_add(text.parse::<SignedDuration>().ok()?)
            .ok();
    }
    match text.parse::<DateTime>() {
        Ok(local) => Some(
            local
                .to_zoned_datetime(now.time_zone().clone())
                .ok()?
                .timestamp(),
        ),
        Err(_) => nearest(
            Time::strptime("%H:%M", text)
                .or_else(|_| text.parse())
                .ok()?,
            now,
        ),
    }
}

pub fn parse(text: &str) -> Result<Timestamp, &'static str> {
    end(text, &ZonedDateTime::now()).ok_or(FORMS)
}

/// Zero once the window has closed.
pub fn time_left(end: Timestamp) -> Duration {
    Duration::try_from(end.duration_since(Timestamp::now())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_the_nearest_and_local() {
        let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(2));
        let now = "2027-03-01T22:00"
            .parse::<DateTime>()
            .unwrap()
            .to_zoned_datetime(zone)
            .unwrap();
        for (text, minutes) in [
            ("23:30", Some(90)),
            ("06:00", Some(480)),
            ("6:00", Some(480)),
            ("22:01:00", Some(1)),
            ("21:55", Some(-5)),
            ("45m", Some(45)),
            ("1h30m", Some(90)),
            ("2027-03-02T12:00", Some(840)),
            ("2027-03-02 12:00", Some(840)),
            ("2027-03-01T21:00:00Z", Some(60)),
            ("6", None),
            ("25:00", None),
            ("2027-03-02", None),
            ("", None),
        ] {
            let left = end(text, &now).map(|end| end.duration_since(now.timestamp()).as_mins());
            assert_eq!(left, minutes, "{text}");
        }
    }
}
