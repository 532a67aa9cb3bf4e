-- A database of format 1. Every release must open it whole, so never change this file.
PRAGMA application_id = 1196184406;
PRAGMA user_version = 1;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE photos (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, source TEXT NOT NULL, path TEXT NOT NULL, digest TEXT NOT NULL, lon REAL, lat REAL, panorama INTEGER NOT NULL, author TEXT, licence TEXT, date TEXT, link TEXT, listed INTEGER NOT NULL DEFAULT 1);
CREATE TABLE votes (number INTEGER PRIMARY KEY, ticket TEXT NOT NULL UNIQUE, voter TEXT NOT NULL, question TEXT NOT NULL, left_photo INTEGER NOT NULL REFERENCES photos, right_photo INTEGER NOT NULL REFERENCES photos, issued REAL NOT NULL, winner TEXT NOT NULL, time REAL NOT NULL, undone INTEGER NOT NULL DEFAULT 0);
CREATE INDEX votes_by_voter ON votes (voter, undone);
INSERT INTO meta VALUES
  ('revision', '2'),
  ('samples', '{"/survey/photos.csv": null}'),
  ('settings', '{"questions": {"green": {"en": "Greener?"}}, "consent": {"nl": "Akkoord?"}, "nearby_m": 10.0, "votes_per_photo": 6, "votes_per_round": 5, "limits": {"voter_per_second": 1.0, "address_per_second": 2.0, "new_voters_per_hour": 3.0}}');
INSERT INTO photos VALUES
  (0, '007', '/survey/photos.csv', '/survey/a.jpg', 'aa', 30.0005, 1.0005, 0, 'The council', 'CC0', '2020', 'https://example.org/a', 1),
  (1, 'b', '/survey/photos.csv', '/survey/b.jpg', 'bb', 30.0005, 1.0095, 0, NULL, NULL, NULL, NULL, 1),
  (2, 'withdrawn', '/survey/photos.csv', '/survey/c.jpg', 'cc', NULL, NULL, 1, NULL, NULL, NULL, NULL, 0);
INSERT INTO votes VALUES
  (1, 't1', 'v1', 'green', 0, 1, 1700000000.0, 'right', 1700000003.0, 1),
  (2, 't2', 'v1', 'green', 0, 1, 1700000004.0, 'left', 1700000007.5, 0),
  (3, 't3', 'v2', 'green', 2, 1, 1700000010.0, 'equal', 1700000010.1, 0);
