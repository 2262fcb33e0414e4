//! Every kind of store, against a server.

mod azure;
mod commands;
mod conformance;
mod directory;
mod errors;
mod faults;
mod garage;
mod google;
mod minio;
mod s3;
mod tags;

use std::io::{Read, Write};

use etcdplus_storage::Store;
use etcdplus_tests::stores::PART_SIZE;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Makes a test of each function that takes a backend, with the attribute in brackets.
macro_rules! cases {
    ($backend:ident $attribute:tt: $($module:ident::{$($case:ident),* $(,)?}),* $(,)?) => {$($(
        crate::case!($backend $attribute $module $case);
    )*)*};
}

macro_rules! case {
    ($backend:ident [$($attribute:meta)?] $module:ident $case:ident) => {
        #[test]
        $(#[$attribute])?
        fn $case() {
            crate::$module::$case(etcdplus_tests::stores::Backend::$backend);
        }
    };
}

/// What every store has to pass.
macro_rules! conformance_suite {
    ($backend:ident $(, $attribute:meta)?) => {
        crate::cases!($backend [$($attribute)?]:
            conformance::{
                objects_of_every_size_come_back_exactly,
                an_upload_is_invisible_until_committed_and_leaves_nothing_when_dropped,
                ranges_are_exact_and_end_with_the_object,
                a_listing_is_whole_and_ordered_beyond_one_page,
                a_listing_stays_within_its_folder_and_its_store,
                names_need_no_escaping,
                exactly_one_of_several_creators_wins,
                a_deleted_object_is_gone_and_its_name_is_free,
            },
            commands::{a_backup_is_listed_verified_and_restored_straight_from_the_store},
        );
    };
}

/// What every store behind a network has to pass as well.
macro_rules! network_suite {
    ($backend:ident $(, $attribute:meta)?) => {
        crate::cases!($backend [$($attribute)?]:
            faults::{
                every_request_is_repeated_after_a_cut_an_error_or_a_lost_reply,
                stalled_requests_and_replies_are_given_up_and_repeated,
                a_download_resumes_more_often_than_a_request_is_repeated,
                a_download_that_cannot_resume_fails_and_does_not_end_early,
                a_download_never_joins_two_versions_of_an_object,
                an_upload_that_lost_a_part_cannot_be_committed,
                a_failed_completion_is_no_success,
                a_repeated_create_does_not_claim_another_writers_object,
                a_listing_that_is_cut_or_is_no_listing_is_an_error,
            },
            errors::{
                a_refusal_is_not_repeated_and_an_outage_only_as_often_as_asked,
                a_missing_bucket_is_not_taken_for_an_empty_store,
                wrong_credentials_are_named_and_not_shown,
                a_private_authority_is_trusted_only_when_given,
            },
            commands::{
                a_backup_and_its_restore_ride_out_faults_in_both_directions,
                a_failed_or_killed_backup_is_not_listed_and_harms_no_other,
                stray_characters_in_credentials_cause_no_crash,
            },
        );
    };
}

use {case, cases, conformance_suite, network_suite};

/// Two whole parts and a bit.
const THREE_PARTS: usize = 2 * PART_SIZE + 1000;

/// Bytes that do not compress, and that differ for each length.
fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    SmallRng::seed_from_u64(length as u64).fill(&mut bytes[..]);
    bytes
}

fn upload(store: &dyn Store, key: &str, content: &[u8]) -> Result<(), String> {
    let mut upload = store.upload(key).map_err(text)?;
    // An odd size, so that writes straddle the parts.
    content.chunks(1_000_003).try_for_each(|chunk| upload.write_all(chunk)).map_err(text)?;
    upload.commit().map_err(text)
}

fn read_range(store: &dyn Store, key: &str, offset: u64, length: Option<u64>) -> Result<Vec<u8>, String> {
    let mut content = Vec::new();
    store.read(key, offset, length).map_err(text)?.read_to_end(&mut content).map_err(text)?;
    Ok(content)
}

fn read(store: &dyn Store, key: &str) -> Result<Vec<u8>, String> {
    read_range(store, key, 0, None)
}

#[track_caller]
fn assert_holds(store: &dyn Store, key: &str, expected: &[u8]) {
    let found = read(store, key).unwrap();
    assert!(found == expected, "{key} differs: {} bytes for {}", found.len(), expected.len());
}

#[track_caller]
fn keys(store: &dyn Store, folder: &str) -> Vec<String> {
    store.list(folder).unwrap().into_iter().map(|object| object.key).collect()
}

/// Checks that it failed with each of `words` in its message, and returns that.
#[track_caller]
fn assert_fails<T>(result: Result<T, impl ToString>, words: &[&str]) -> String {
    let Err(message) = result.map_err(text) else { panic!("it succeeded, and should fail with {words:?}") };
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
    message
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

const NOTHING: [&str; 0] = [];
