//! When a schedule fires.

use std::cmp::Ordering;

use croner::parser::{CronParser, Seconds, Year};
use croner::{CivilDateTime, Cron, CronDateTime, CronError, Resolution, Weekday};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, Zoned};
use proa_api::pipelines::ScheduleSpec;
use proa_api::{FieldPath, Problems};

use crate::admission::refusal;

pub const DEFAULT_ZONE: &str = "UTC";
const MOST_CRON_BYTES: usize = 1000;
/// As in the schema.
const MOST_INTERVAL_SECONDS: u64 = i32::MAX as u64;
const CRON_HELP: &str =
    "write second, minute, hour, day, month and perhaps weekday, as in `0 30 6 * * MON-FRI`";

pub struct Calendar {
    rule: Rule,
    zone: TimeZone,
    /// The first firing comes after it.
    pub start: Timestamp,
    end: Timestamp,
}

enum Rule {
    Cron(Box<Cron>),
    EverySeconds(i64),
}

impl Calendar {
    pub fn new(spec: &ScheduleSpec, created: Timestamp) -> Result<Self, Problems> {
        let at = |field| FieldPath::of("spec").child(field);
        let rule = match (&spec.cron, spec.interval_seconds) {
            (Some(cron), None) => {
                parse(cron).map_err(|message| refusal(at("cron"), message, CRON_HELP))?
            }
            (None, Some(seconds @ 1..=MOST_INTERVAL_SECONDS)) => {
                Rule::EverySeconds(seconds.cast_signed())
            }
            (None, Some(seconds)) => {
                let message = format!("{seconds} is not an interval");
                return Err(refusal(
                    at("intervalSeconds"),
                    message,
                    "use from one second to 68 years",
                ));
            }
            _ => {
                let message = "a schedule has either `cron` or `intervalSeconds`";
                return Err(refusal(at("cron"), message, "give exactly one"));
            }
        };
        let name = spec.time_zone.as_deref().unwrap_or(DEFAULT_ZONE);
        let zone = TimeZone::get(name).map_err(|_| {
            let message = format!("`{name}` is not a known time zone");
            refusal(
                at("timeZone"),
                message,
                "use an IANA name, such as `Europe/Lisbon`",
            )
        })?;
        let start = spec.start_time.as_ref().map_or(created, |time| time.0);
        let end = spec.end_time.as_ref().map_or(Timestamp::MAX, |time| time.0);
        if spec.start_time.is_some() && end < start {
            return Err(refusal(
                at("endTime"),
                "it lies before `startTime`",
                "correct one of them",
            ));
        }
        Ok(Self {
            rule,
            zone,
            start,
            end,
        })
    }

    pub fn first_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = time.max(self.start);
        let next = match &self.rule {
            Rule::Cron(cron) => cron
                .find_next_occurrence(&self.local(time), false)
                .ok()?
                .0
                .timestamp(),
            Rule::EverySeconds(step) => self.tick(time, *step, 1)?,
        };
        (next <= self.end).then_some(next)
    }

    pub fn last_until(&self, time: Timestamp) -> Option<Timestamp> {
        let time = time.min(self.end);
        let last = match &self.rule {
            Rule::Cron(cron) => cron
                .find_previous_occurrence(&self.local(time), true)
                .ok()?
                .0
                .timestamp(),
            Rule::EverySeconds(step) => self.tick(time, *step, 0)?,
        };
        (last > self.start).then_some(last)
    }

    fn tick(&self, time: Timestamp, step: i64, ahead: i64) -> Option<Timestamp> {
        let start = self.start.as_second();
        let count = (time.as_second() - start).div_euclid(step) + ahead;
        Timestamp::from_second(start + count * step).ok()
    }

    fn local(&self, time: Timestamp) -> Local {
        let whole = Timestamp::from_second(time.as_second()).unwrap_or(time);
        Local(whole.to_zoned(self.zone.clone()))
    }
}

/// Kubeflow's dialect: seconds always come first, and the weekday may be left out.
fn parse(text: &str) -> Result<Rule, String> {
    let mut fields: Vec<&str> = text.split_whitespace().collect();
    match fields.as_slice() {
        _ if text.len() > MOST_CRON_BYTES => {
            return Err(format!("it is over {MOST_CRON_BYTES} bytes long"));
        }
        ["@every", span] => {
            let span: SignedDuration = span
                .parse()
                .map_err(|_| format!("`{span}` is not a duration"))?;
            return Ok(Rule::EverySeconds(
                span.as_secs().clamp(1, MOST_INTERVAL_SECONDS.cast_signed()),
            ));
        }
        [_, _, _, _, _] => fields.push("*"),
        _ => {}
    }
    let parser = CronParser::builder()
        .seconds(Seconds::Required)
        .year(Year::Disallowed);
    let parsed = parser.sloppy_ranges(true).build().parse(&fields.join(" "));
    let cron = parsed.map_err(|error| format!("`{text}` cannot be read: {error}"))?;
    let epoch = Local(Timestamp::UNIX_EPOCH.to_zoned(TimeZone::UTC));
    match cron.find_next_occurrence(&epoch, true) {
        Ok(_) => Ok(Rule::Cron(Box::new(cron))),
        Err(_) => Err(format!("`{text}` never fires")),
    }
}

/// croner's own adapter is for a later jiff than kube's.
#[derive(Clone)]
struct Local(Zoned);

impl CronDateTime for Local {
    fn to_civil(&self) -> CivilDateTime {
        let time = &self.0;
        let [month, day, hour, minute, second] = [
            time.month(),
            time.day(),
            time.hour(),
            time.minute(),
            time.second(),
        ]
        .map(|part| part.unsigned_abs().into());
        CivilDateTime::new(
            croner::CivilDate::from_parts_unchecked(time.year().into(), month, day),
            croner::CivilTime::from_parts_unchecked(hour, minute, second),
        )
    }

    fn civil_weekday(&self) -> Weekday {
        Weekday::from_days_from_sunday(
            self.0
                .weekday()
                .to_sunday_zero_offset()
                .unsigned_abs()
                .into(),
        )
    }

    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let [month, day, hour, minute, second] = [
            civil.month(),
            civil.day(),
            civil.hour(),
            civil.minute(),
            civil.second(),
        ]
        .map(|part| part as i8);
        let resolve = || {
            let year = i16::try_from(civil.year()).unwrap_or(i16::MAX);
            let civil = jiff::civil::DateTime::new(year, month, day, hour, minute, second, 0)?;
            let zoned = self.0.time_zone().to_ambiguous_zoned(civil);
            Ok::<_, jiff::Error>(match zoned.offset() {
                AmbiguousOffset::Gap { .. } => Resolution::Gap,
                AmbiguousOffset::Unambiguous { .. } => Resolution::Single(Self(zoned.earlier()?)),
                AmbiguousOffset::Fold { .. } => {
                    Resolution::Ambiguous(Self(zoned.clone().earlier()?), Self(zoned.later()?))
                }
            })
        };
        resolve().map_err(|_| CronError::InvalidTime)
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.0
            .checked_add(SignedDuration::from_secs(seconds))
            .ok()
            .map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calendar(cron: &str, zone: &str) -> Result<Calendar, Problems> {
        let spec = ScheduleSpec {
            cron: Some(cron.into()),
            time_zone: Some(zone.into()),
            ..ScheduleSpec::default()
        };
        Calendar::new(&spec, "2026-03-28T12:00:10Z".parse().unwrap())
    }

    #[test]
    fn the_first_field_is_the_second() {
        for (cron, zone, expected) in [
            ("0 * * * *", "UTC", ["28T12:01:00", "28T12:02:00"]),
            ("0 0 9 ? * mon-fri", "UTC", ["30T09:00:00", "31T09:00:00"]),
            ("0/20 * * * * ?", "UTC", ["28T12:00:20", "28T12:00:40"]),
            ("@daily", "UTC", ["29T00:00:00", "30T00:00:00"]),
            ("@every 1h30m", "UTC", ["28T13:30:10", "28T15:00:10"]),
            // The clocks go forward between the two.
            (
                "0 0 18 * *",
                "Europe/Lisbon",
                ["28T18:00:00", "29T17:00:00"],
            ),
        ] {
            let calendar = calendar(cron, zone).unwrap();
            let [first, second] = expected.map(|time| format!("2026-03-{time}Z").parse().ok());
            assert_eq!(calendar.first_after(Timestamp::UNIX_EPOCH), first, "{cron}");
            assert_eq!(calendar.first_after(first.unwrap()), second, "{cron}");
            assert_eq!(calendar.last_until(second.unwrap()), second, "{cron}");
            assert_eq!(calendar.last_until(calendar.start), None, "{cron}");
        }
    }

    #[test]
    fn an_interval_ends_where_the_schema_does() {
        let every = |seconds| {
            let spec = ScheduleSpec {
                interval_seconds: Some(seconds),
                ..ScheduleSpec::default()
            };
            Calendar::new(&spec, Timestamp::UNIX_EPOCH)
        };
        assert!(every(68 * 365 * 86400).is_ok());
        for seconds in [0, 1 << 31] {
            let message = every(seconds).err().unwrap().to_string();
            assert!(message.contains("to 68 years"), "{message}");
        }
    }

    #[test]
    fn a_faulty_schedule_is_refused_by_field() {
        for (cron, zone, expected) in [
            ("* * *", "UTC", "spec.cron"),
            ("0 0 0 31 2", "UTC", "never fires"),
            ("@every soon", "UTC", "not a duration"),
            ("@daily", "Mars/Olympus", "spec.timeZone"),
        ] {
            let message = calendar(cron, zone).err().unwrap().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
