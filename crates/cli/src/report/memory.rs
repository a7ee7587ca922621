//! What keeps growing, and what is wasted.

use serde_json::{Value, json};
use unspool_account::brief;
use unspool_capture::Unit;
use unspool_profile::{Amount, Growth, Hoard, Link, Profile, Residence, Row, Table, Trend, Waste};
use unspool_symbolize::SourceFrame;

use super::wall::frame_in_words;

/// The characters of each name in a chain of calls.
const NAME_WIDTH: usize = 32;

pub struct Hoards<'a> {
    profile: &'a Profile,
    growth: Growth,
}

pub struct Wasted<'a> {
    profile: &'a Profile,
    waste: Waste,
}

fn row(profile: &Profile, cells: String, frames: &[SourceFrame]) -> Row {
    let names = frames
        .iter()
        .map(|&it| frame_in_words(profile, it.function, Some(it), NAME_WIDTH));
    let function = frames.iter().find(|it| it.line > 0).or(frames.first());
    Row {
        text: format!("{cells}  {}", Vec::from_iter(names).join(" ← ")),
        link: function.map(|it| Link {
            function: Some(profile.function(it.function).name.clone()),
            ..Link::default()
        }),
    }
}

fn frames_as_json(profile: &Profile, frames: &[SourceFrame]) -> Value {
    let frame = |it: &SourceFrame| {
        let (file, line) = (it.line > 0)
            .then(|| (profile.names().text(it.file), it.line))
            .unzip();
        json!({"function": profile.function(it.function).name, "file": file, "line": line})
    };
    frames.iter().map(frame).collect()
}

fn residence_table(it: Residence) -> Table {
    let rest = match it.unexplained() {
        0.. => {
            "not explained: fragmentation, the allocator's own records, stacks, or older blocks that were first touched"
        }
        _ => {
            "too many in these rows: new blocks have replaced older ones, filled free space, or are not touched yet"
        }
    };
    let parts = [
        (it.live, "allocated in the recording, and still live"),
        (
            it.older,
            "from before it: older blocks, and free space that the allocator keeps",
        ),
        (it.in_files, "files and shared memory"),
        (it.unexplained().unsigned_abs(), rest),
    ];
    let line = |bytes, what: &str| format!("{:>10}  {what}", brief(Unit::Bytes, bytes));
    let rows = parts
        .into_iter()
        .filter(|it| it.0 > 0)
        .map(|(bytes, what)| line(bytes, what).into());
    let verb = if it.per_minute < 0.0 {
        "losing"
    } else {
        "gaining"
    };
    let title = format!(
        "resident at the end, {verb} {} a minute",
        brief(Unit::Bytes, it.per_minute.abs() as u64)
    );
    (line(it.all, &title), rows.collect())
}

impl<'a> Hoards<'a> {
    /// With so many places.
    pub fn of(profile: &'a Profile, most: usize) -> Option<Self> {
        let mut growth = Growth::of(profile)?;
        growth.hoards.truncate(most);
        Some(Self { profile, growth })
    }

    pub fn tables(&self) -> Vec<Table> {
        let bytes = |it| self.profile.summary.account.brief(it);
        let row = |it: &Hoard| {
            let rate = matches!(it.trend, Trend::Grows | Trend::NotResident)
                .then(|| bytes(it.per_minute as u64));
            row(
                self.profile,
                format!(
                    "{:>10} {:>10}  {:<15}{}",
                    bytes(it.quarters[3]),
                    rate.unwrap_or_default(),
                    it.trend.to_string(),
                    if it.is_pool {
                        "  pools of any line's small objects, full at"
                    } else {
                        ""
                    }
                ),
                &it.frames,
            )
        };
        let places = (
            "still live   a minute  trend            allocated at".into(),
            self.growth.hoards.iter().map(row).collect(),
        );
        [places]
            .into_iter()
            .chain(self.growth.residence.map(residence_table))
            .collect()
    }

    pub fn json(&self) -> Value {
        let place = |it: &Hoard| json!({"trend": it.trend.name(), "is_pool": it.is_pool, "noise": it.noise.round(), "quarters": it.quarters, "bytes_a_minute": it.per_minute.round(), "frames": frames_as_json(self.profile, &it.frames)});
        let resident = |it: Residence| json!({"all": it.all, "bytes_a_minute": it.per_minute.round(), "live": it.live, "older": it.older, "in_files": it.in_files, "unexplained": it.unexplained()});
        json!({"places": Value::from_iter(self.growth.hoards.iter().map(place)), "resident": self.growth.residence.map(resident)})
    }
}

impl<'a> Wasted<'a> {
    /// With so many places of each kind.
    pub fn of(profile: &'a Profile, most: usize) -> Option<Self> {
        let mut waste = (most > 0).then(|| Waste::of(profile))??;
        [&mut waste.brief, &mut waste.regrown]
            .into_iter()
            .for_each(|it| it.truncate(most));
        Some(Self { profile, waste })
    }

    pub fn tables(&self) -> Vec<Table> {
        let summary = &self.profile.summary;
        let row = |(frames, it): &(Vec<_>, Amount)| {
            row(
                self.profile,
                format!(
                    "{:>12} {:>10}",
                    summary.number(it.count),
                    summary.account.brief(it.weight)
                ),
                frames,
            )
        };
        let table = |what: &str, places: &[_]| {
            (
                format!("      blocks      bytes  {what}"),
                places.iter().map(row).collect(),
            )
        };
        vec![
            table("freed within 1 ms", &self.waste.brief),
            table("grown by realloc again and again", &self.waste.regrown),
        ]
    }

    pub fn json(&self) -> Value {
        let place = |(frames, it): &(Vec<_>, Amount)| json!({"count": it.count, "bytes": it.weight, "frames": frames_as_json(self.profile, frames)});
        json!({"short_lived": Value::from_iter(self.waste.brief.iter().map(place)), "regrown": Value::from_iter(self.waste.regrown.iter().map(place))})
    }
}
