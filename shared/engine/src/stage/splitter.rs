//! Cuts rows into segments and windows.
//!
//! A query never spans two windows, so a large one gets a window of several segments. A
//! lane spans windows only if it fills one alone; its windows then follow each other.

use crate::Result;
use crate::stored::WORK_FILE_VERSION;
use crate::stored::manifest::WindowPlan;
use crate::stored::work::Folder;
use crate::vendor::Shape;

/// A run this small keeps its rows in its manifest.
pub const INLINE_SEGMENT_BYTES: usize = 128 << 10;

pub struct WindowSplitter {
    /// Starts its files' names.
    name: &'static str,
    /// Its windows send nothing.
    set_aside: bool,
    /// Rows of one group are one entry.
    merges: bool,
    entries_max: u32,
    bytes_max: usize,
    buffer: Vec<u8>,
    entries: u32,
    /// Of the last row.
    lane_and_group: Option<(u64, u64)>,
    entry_start: Mark,
    lane_start: Mark,
    /// Of the lanes that have ended in this window.
    longest_lane: u32,
    /// The last one is being filled.
    windows: Vec<WindowPlan>,
    /// The window being filled holds one entry, which has already filled a segment.
    overflowing: bool,
    unstored: Vec<(usize, Vec<u8>)>,
}

#[derive(Clone, Copy)]
struct Mark {
    offset: usize,
    entries: u32,
}

const START: Mark = Mark {
    offset: 1,
    entries: 0,
};

impl WindowSplitter {
    pub fn to_send(shape: Shape) -> Self {
        // Lanes get small windows, as ten long ones must be open at once. Queries' replies are large.
        let (entries_max, bytes_max) = match shape {
            Shape::Batches => (10_000, 4 << 20),
            Shape::Lanes => (2_000, 1 << 20),
            Shape::Queries => (400, 2 << 20),
        };
        Self {
            name: "rows",
            set_aside: false,
            merges: shape == Shape::Queries,
            entries_max,
            bytes_max,
            buffer: vec![WORK_FILE_VERSION],
            entries: 0,
            lane_and_group: None,
            entry_start: START,
            lane_start: START,
            longest_lane: 0,
            windows: vec![WindowPlan::default()],
            overflowing: false,
            unstored: Vec::new(),
        }
    }

    pub fn set_aside() -> Self {
        Self {
            name: "aside",
            set_aside: true,
            ..Self::to_send(Shape::Batches)
        }
    }

    /// The buffer to append the next row to. Lane 0 is no lane.
    pub fn make_room(&mut self, lane: u64, group: u64) -> &mut Vec<u8> {
        let last = self.lane_and_group.replace((lane, group));
        let new_lane = lane == 0 || last.is_none_or(|last| last.0 != lane);
        if self.merges && last == Some((lane, group)) {
            if self.buffer.len() >= self.bytes_max {
                self.make_room_within_entry();
            }
            return &mut self.buffer;
        }
        let ends_chain = new_lane && self.window().after.is_some();
        if ends_chain
            || self.overflowing
            || self.entries >= self.entries_max
            || self.buffer.len() >= self.bytes_max
        {
            match self.lane_start {
                start if !new_lane && start.entries > 0 => self.end_window(start, false),
                _ => self.end_window(self.end(), !new_lane),
            }
        }
        if new_lane {
            if lane != 0 {
                self.longest_lane = self
                    .longest_lane
                    .max(self.entries - self.lane_start.entries);
            }
            self.lane_start = self.end();
        }
        self.entry_start = self.end();
        self.entries += 1;
        &mut self.buffer
    }

    fn make_room_within_entry(&mut self) {
        if self.lane_start.entries > 0 {
            self.end_window(self.lane_start, false);
        } else if self.entry_start.entries > 0 {
            self.end_window(self.entry_start, true);
        } else {
            self.end_segment(self.buffer.len());
            self.overflowing = true;
        }
    }

    fn end(&self) -> Mark {
        Mark {
            offset: self.buffer.len(),
            entries: self.entries,
        }
    }

    fn window(&mut self) -> &mut WindowPlan {
        self.windows.last_mut().expect("one is being filled")
    }

    /// What stands after `cut` moves to the next window.
    fn end_window(&mut self, cut: Mark, lane_goes_on: bool) {
        self.end_segment(cut.offset);
        let has_lanes = self.lane_and_group.is_some_and(|(lane, _)| lane != 0);
        let last_lane = if has_lanes {
            cut.entries.saturating_sub(self.lane_start.entries)
        } else {
            0
        };
        self.window().longest_lane = std::mem::take(&mut self.longest_lane).max(last_lane);
        self.window().set_aside = self.set_aside;
        let after = lane_goes_on.then_some(self.windows.len() as u32 - 1);
        self.windows.push(WindowPlan {
            after,
            ..WindowPlan::default()
        });
        let moved = |mark: Mark| Mark {
            offset: mark.offset.saturating_sub(cut.offset) + START.offset,
            entries: mark.entries.saturating_sub(cut.entries),
        };
        (self.entry_start, self.lane_start) = (moved(self.entry_start), moved(self.lane_start));
        self.entries -= cut.entries;
        self.overflowing = false;
    }

    fn end_segment(&mut self, offset: usize) {
        let mut next = Vec::with_capacity(self.buffer.capacity());
        next.push(WORK_FILE_VERSION);
        next.extend_from_slice(&self.buffer[offset..]);
        let mut segment = std::mem::replace(&mut self.buffer, next);
        segment.truncate(offset);
        self.window().bytes = self.window().bytes.max(offset as u32);
        self.unstored.push((self.windows.len() - 1, segment));
    }

    pub fn has_segments(&self) -> bool {
        !self.unstored.is_empty()
    }

    pub async fn store_segments(&mut self, work: &Folder) -> Result<()> {
        self.store(work, 0).await
    }

    async fn store(&mut self, work: &Folder, inline_bytes_max: usize) -> Result<()> {
        for (window, segment) in std::mem::take(&mut self.unstored) {
            let segments = &mut self.windows[window].segments;
            let name = format!("{}-{window}-{}", self.name, segments.len());
            segments.push(work.store(name, segment, inline_bytes_max).await?);
        }
        Ok(())
    }

    /// Appends its windows to `all`.
    pub async fn finish(mut self, work: &Folder, all: &mut Vec<WindowPlan>) -> Result<()> {
        if self.entries > 0 {
            self.end_window(self.end(), false);
        }
        self.windows.pop();
        self.store(
            work,
            if self.windows.len() == 1 {
                INLINE_SEGMENT_BYTES
            } else {
                0
            },
        )
        .await?;
        for later in (0..self.windows.len()).rev() {
            let WindowPlan {
                after,
                longest_lane,
                lane_continues,
                ..
            } = self.windows[later];
            if let Some(earlier) = after {
                self.windows[earlier as usize].lane_continues = longest_lane + lane_continues;
                self.windows[later].after = Some(earlier + all.len() as u32);
            }
        }
        all.append(&mut self.windows);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows here are their lane, their group and padding.
    #[test]
    fn groups_stay_whole_and_split_lanes_follow_each_other() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (has_lanes, merges) = (random.bool(), random.bool());
            let mut splitter = WindowSplitter {
                entries_max: 6,
                bytes_max: 60,
                merges,
                ..WindowSplitter::to_send(Shape::Batches)
            };
            let (mut lane, mut group, mut rows) = (u8::from(has_lanes), 0, Vec::new());
            let (lane_odds, group_odds) = (random.u8(1..60), random.u8(1..30));
            for _ in 0..random.usize(1..200) {
                lane += u8::from(has_lanes && random.u8(..lane_odds) == 0);
                group += u8::from(merges && random.u8(..group_odds) == 0);
                rows.push([lane, group, 0, 0, 0]);
                splitter
                    .make_room(lane.into(), group.into())
                    .extend_from_slice(&[lane, group, 0, 0, 0]);
            }
            splitter.end_window(splitter.end(), false);

            let mut windows = vec![Vec::new(); splitter.windows.len() - 1];
            for (window, segment) in &splitter.unstored {
                assert!(segment.len() > 1 && segment.len() < 70, "seed {seed}");
                windows[*window].extend_from_slice(segment[1..].as_chunks::<5>().0);
            }
            assert_eq!(windows.concat(), rows, "seed {seed}");
            for (number, pair) in windows.windows(2).enumerate() {
                let (last, first) = (pair[0][pair[0].len() - 1], pair[1][0]);
                assert!(!merges || last != first, "seed {seed}: a query is split");
                let follows = has_lanes && last[0] == first[0];
                assert_eq!(
                    splitter.windows[number + 1].after,
                    follows.then_some(number as u32),
                    "seed {seed}"
                );
                assert!(
                    !follows || pair.concat().iter().all(|row| row[0] == last[0]),
                    "seed {seed}"
                );
            }
            for (number, rows) in windows.iter().enumerate() {
                let segments = splitter
                    .unstored
                    .iter()
                    .filter(|(window, _)| *window == number)
                    .count();
                assert!(
                    segments == 1 || rows.iter().all(|row| *row == rows[0]),
                    "seed {seed}"
                );
            }
        }
    }
}
