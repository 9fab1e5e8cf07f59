//! Slurm's releases, and those that a build of the plugin loads on.

use std::{fmt, str::FromStr};

/// The year and the month, which are all that Slurm compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(u32, u32);

impl Release {
    pub fn of_version_number(number: u32) -> Self {
        Self(number >> 16, number >> 8 & 0xff)
    }
}

impl FromStr for Release {
    type Err = String;

    /// Also reads a package's or a tag's name, such as `slurm-25-05-3-1`.
    fn from_str(version: &str) -> Result<Self, String> {
        let digits = version.trim_start_matches(|first: char| !first.is_ascii_digit());
        let mut numbers = digits
            .split(['.', '-'])
            .map(|number| number.trim().parse().ok());
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(year @ 14..=99), Some(month @ 1..=12)) => Ok(Self(year, month)),
            _ => Err("give a Slurm version such as 25.05 or 25.05.3".to_owned()),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}

#[derive(Debug)]
pub struct Build {
    /// The release of its headers.
    pub built: Release,
    pub loads_on: Vec<Release>,
}

impl Build {
    /// From the version numbers that the plugin carries: its headers', then those that it can
    /// match, or zeroes.
    pub fn of(numbers: &[u32]) -> Option<Self> {
        let (built, matched) = numbers.split_first()?;
        let built = Release::of_version_number(*built);
        let matched: Vec<Release> = matched
            .iter()
            .copied()
            .map(Release::of_version_number)
            .collect();
        // As in `wire::release::declared`, a build against unknown headers matches nothing.
        Some(Self {
            built,
            loads_on: if matched.contains(&built) {
                matched
            } else {
                vec![built]
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_packages_and_people_write_them() {
        for version in [
            "25.05",
            "25.5",
            "25.05.3",
            "25.05.0-0rc1",
            "slurm-wlm 25.05.3\n",
            "slurm-25-05-3-1",
        ] {
            assert_eq!(version.parse(), Ok(Release(25, 5)), "{version}");
        }
        assert!(
            ["", "25", "2505", "25.13", "latest"]
                .iter()
                .all(|version| version.parse::<Release>().is_err())
        );
    }

    #[test]
    fn only_a_build_against_known_headers_matches_other_releases() {
        let loads_on = |numbers: &[u32]| Build::of(numbers).unwrap().loads_on;
        assert_eq!(
            loads_on(&[0x16_05_08, 0x16_05_00, 0x17_02_00]),
            [Release(22, 5), Release(23, 2)]
        );
        assert_eq!(
            loads_on(&[0x1a_0b_01, 0x16_05_00, 0x17_02_00]),
            [Release(26, 11)]
        );
        assert_eq!(loads_on(&[0x16_05_08, 0, 0]), [Release(22, 5)]);
    }
}
