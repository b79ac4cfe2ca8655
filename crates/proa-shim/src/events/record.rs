//! One record of a TensorBoard event file: its frame, and the numbers in it.

use std::io::{self, BufReader, Read, Seek};

use half::{bf16, f16};
use jiff::{SignedDuration, Timestamp};
use prost::Message;

/// A length and its checksum.
const HEADER: u64 = 12;
const FOOTER: u64 = 4;
/// A larger record is a graph or a video, and is passed over unread.
const MOST_BYTES: u64 = 16 << 20;
/// Of one record. An empty one takes two bytes there, and a hundred times that once decoded.
const MOST_VALUES: usize = 100_000;

pub enum Frame {
    /// With its size in the file.
    Whole(u64, Event),
    /// Its content fails its checksum, but the next record can be found.
    Damaged(u64),
    /// Its length fails its checksum, so nothing after it can be found.
    Lost,
    /// The writer has not finished it.
    Partial,
}

/// Reads the record that starts `left` bytes before the end of the file.
pub fn read(file: &mut BufReader<impl Read + Seek>, left: u64) -> io::Result<Frame> {
    if left < HEADER + FOOTER {
        return Ok(Frame::Partial);
    }
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    if !is_followed_by_checksum(&length, file)? {
        return Ok(Frame::Lost);
    }
    let length = u64::from_le_bytes(length);
    if length > left - HEADER - FOOTER {
        return Ok(Frame::Partial);
    }
    let size = HEADER + length + FOOTER;
    if length > MOST_BYTES {
        file.seek_relative((length + FOOTER).cast_signed())?;
        return Ok(Frame::Whole(size, Event::default()));
    }
    let mut content = vec![0; length as usize];
    file.read_exact(&mut content)?;
    Ok(
        match (is_followed_by_checksum(&content, file)?, decode(&content)) {
            (true, Some(event)) => Frame::Whole(size, event),
            _ => Frame::Damaged(size),
        },
    )
}

fn decode(content: &[u8]) -> Option<Event> {
    let outline = Outline::decode(content).ok()?;
    let count = outline.summary.map_or(0, |summary| summary.values.len());
    (count <= MOST_VALUES).then(|| Event::decode(content).ok())?
}

fn is_followed_by_checksum(bytes: &[u8], file: &mut impl Read) -> io::Result<bool> {
    let mut stored = [0; 4];
    file.read_exact(&mut stored)?;
    Ok(u32::from_le_bytes(stored) == checksum(bytes))
}

/// CRC-32C, masked as TFRecord files have it.
fn checksum(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes)
        .rotate_right(15)
        .wrapping_add(0xa282_ead8)
}

/// These have the field numbers of TensorFlow's messages, and only the fields that hold scalars.
#[derive(Message)]
pub struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

/// An event whose values take no memory, so that they can be counted.
#[derive(Message)]
struct Outline {
    #[prost(message, optional, tag = "5")]
    summary: Option<Tally>,
}

#[derive(Message)]
struct Tally {
    #[prost(message, repeated, tag = "1")]
    values: Vec<()>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(bytes = "vec", tag = "4")]
    content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    ints: Vec<i32>,
    #[prost(int64, repeated, tag = "10")]
    longs: Vec<i64>,
    #[prost(int32, repeated, tag = "13")]
    halves: Vec<i32>,
}

impl Event {
    pub fn time(&self) -> Timestamp {
        let since_1970 = SignedDuration::try_from_secs_f64(self.wall_time);
        since_1970
            .and_then(Timestamp::from_duration)
            .unwrap_or_default()
    }

    /// Each tag that has one number, with its shortest exact spelling.
    pub fn scalars(&self) -> impl Iterator<Item = (&str, String)> {
        let values = self.summary.iter().flat_map(|summary| &summary.values);
        values.filter_map(|value| {
            let simple = value.simple_value.map(|number| format!("{number:?}"));
            Some((
                &*value.tag,
                simple.or_else(|| value.tensor.as_ref()?.scalar())?,
            ))
        })
    }
}

impl Tensor {
    fn scalar(&self) -> Option<String> {
        const FLOAT: i32 = 1;
        const DOUBLE: i32 = 2;
        const INT32: i32 = 3;
        const INT64: i32 = 9;
        const BFLOAT16: i32 = 14;
        const HALF: i32 = 19;
        let bits = || self.only(&self.halves, |bytes| u16::from_le_bytes(bytes).into());
        Some(match self.dtype {
            FLOAT => format!("{:?}", self.only(&self.floats, f32::from_le_bytes)?),
            DOUBLE => format!("{:?}", self.only(&self.doubles, f64::from_le_bytes)?),
            INT32 => self.only(&self.ints, i32::from_le_bytes)?.to_string(),
            INT64 => self.only(&self.longs, i64::from_le_bytes)?.to_string(),
            BFLOAT16 => format!("{:?}", bf16::from_bits(bits()? as u16).to_f32()),
            HALF => format!("{:?}", f16::from_bits(bits()? as u16).to_f32()),
            _ => return None,
        })
    }

    /// The one element, whether it is listed or packed.
    fn only<T: Copy, const N: usize>(&self, listed: &[T], unpack: fn([u8; N]) -> T) -> Option<T> {
        match listed {
            [one] => Some(*one),
            _ => self.content[..].try_into().ok().map(unpack),
        }
    }
}

/// A record of one scalar, as a writer frames it.
#[cfg(test)]
pub fn framed(tag: &str, number: f32) -> Vec<u8> {
    let value = Value {
        tag: tag.into(),
        simple_value: Some(number),
        tensor: None,
    };
    let summary = Some(Summary {
        values: vec![value],
    });
    let content = Event {
        wall_time: 1e9,
        summary,
    }
    .encode_to_vec();
    let length = (content.len() as u64).to_le_bytes();
    [
        &length[..],
        &checksum(&length).to_le_bytes(),
        &content,
        &checksum(&content).to_le_bytes(),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_too_many_values_is_not_decoded() {
        for (count, is_decoded) in [(3, true), (MOST_VALUES + 1, false)] {
            let values = vec![(); count];
            let summary = Some(Tally { values });
            let content = Outline { summary }.encode_to_vec();
            assert_eq!(decode(&content).is_some(), is_decoded, "{count}");
        }
    }
}
