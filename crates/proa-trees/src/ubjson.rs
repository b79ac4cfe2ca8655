//! Reads Universal Binary JSON, XGBoost's default format, for serde.

use serde::de::value::Error;
use serde::de::{self, DeserializeSeed, Error as _, Visitor};

/// XGBoost's documents are 8 deep.
const MAX_DEPTH: usize = 64;

pub struct Reader<'de> {
    rest: &'de [u8],
    /// The type of the next value, inside a container that gave one for all.
    implied: Option<u8>,
    depth: usize,
}

impl<'de> Reader<'de> {
    pub fn new(bytes: &'de [u8]) -> Self {
        Self {
            rest: bytes,
            implied: None,
            depth: 0,
        }
    }

    fn take(&mut self, length: usize) -> Result<&'de [u8], Error> {
        let taken = self.rest.split_off(..length);
        taken.ok_or_else(|| Error::custom("the file ends early"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        Ok(self.take(N)?.try_into().expect("N bytes were taken"))
    }

    fn byte(&mut self) -> Result<u8, Error> {
        Ok(self.take(1)?[0])
    }

    fn skip(&mut self, marker: u8) -> bool {
        let found = self.rest.first() == Some(&marker);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    fn integer(&mut self, marker: u8) -> Result<i64, Error> {
        Ok(match marker {
            b'i' => i8::from_be_bytes(self.array()?).into(),
            b'U' | b'C' => self.byte()?.into(),
            b'I' => i16::from_be_bytes(self.array()?).into(),
            b'l' => i32::from_be_bytes(self.array()?).into(),
            b'L' => i64::from_be_bytes(self.array()?),
            _ => return Err(Error::custom(format!("byte {marker:#04x} is out of place"))),
        })
    }

    /// Every element takes a byte, so a length cannot exceed what is left.
    fn length(&mut self) -> Result<usize, Error> {
        let marker = self.byte()?;
        let length = usize::try_from(self.integer(marker)?).ok();
        let length = length.filter(|length| *length <= self.rest.len());
        length.ok_or_else(|| Error::custom("the file ends early"))
    }

    fn container(&mut self, end: u8) -> Result<Container<'_, 'de>, Error> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Error::custom(format!("it is nested over {MAX_DEPTH} deep")));
        }
        let implied = self.skip(b'$').then(|| self.byte()).transpose()?;
        if implied.is_some_and(|marker| b"ZTF".contains(&marker)) {
            return Err(Error::custom("a container has elements of no size"));
        }
        let left = self.skip(b'#').then(|| self.length()).transpose()?;
        Ok(Container {
            reader: self,
            implied,
            left,
            end,
        })
    }
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.implied.take().map_or_else(|| self.byte(), Ok)? {
            b'Z' => visitor.visit_unit(),
            b'T' => visitor.visit_bool(true),
            b'F' => visitor.visit_bool(false),
            b'd' => visitor.visit_f32(f32::from_be_bytes(self.array()?)),
            b'D' => visitor.visit_f64(f64::from_be_bytes(self.array()?)),
            b'S' => {
                let length = self.length()?;
                visitor.visit_str(&String::from_utf8_lossy(self.take(length)?))
            }
            b'[' => visitor.visit_seq(self.container(b']')?),
            b'{' => visitor.visit_map(self.container(b'}')?),
            marker => visitor.visit_i64(self.integer(marker)?),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.implied.is_none() && self.skip(b'Z') {
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

struct Container<'a, 'de> {
    reader: &'a mut Reader<'de>,
    implied: Option<u8>,
    left: Option<usize>,
    end: u8,
}

impl<'de> Container<'_, 'de> {
    fn next<T: DeserializeSeed<'de>>(
        &mut self,
        marker: Option<u8>,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let has_ended = match self.left {
            Some(left) => left == 0,
            None => self.reader.skip(self.end),
        };
        if has_ended {
            self.reader.depth -= 1;
            return Ok(None);
        }
        self.left = self.left.map(|left| left - 1);
        self.reader.implied = marker;
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

impl<'de> de::SeqAccess<'de> for Container<'_, 'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        self.next(self.implied, seed)
    }

    fn size_hint(&self) -> Option<usize> {
        self.left
    }
}

impl<'de> de::MapAccess<'de> for Container<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.next(Some(b'S'), seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        self.reader.implied = self.implied;
        seed.deserialize(&mut *self.reader)
    }
}
