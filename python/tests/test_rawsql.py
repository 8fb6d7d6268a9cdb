import pytest

from freshet_sqlalchemy.rawsql import effect


@pytest.mark.parametrize(
    ("dialect", "sql", "tables"),
    [
        ("postgresql", 'UPDATE ONLY public . "Users" AS u SET n = 1 FROM teams', "users"),
        ("postgresql", "SELECT 1; -- note\nDELETE FROM a USING b", "a"),
        ("postgresql", "INSERT INTO a(x) VALUES ('\\') ON CONFLICT (x) DO UPDATE SET x = 1; DELETE FROM b", "a b"),
        ("postgresql", "MERGE INTO a USING b ON true WHEN MATCHED THEN DELETE", "a"),
        ("postgresql", "TRUNCATE a, b RESTART IDENTITY", "a b"),
        ("postgresql", "TRUNCATE a CASCADE", "*"),
        ("postgresql", "COPY a (x) FROM STDIN", "a"),
        ("postgresql", "COPY (SELECT * FROM a) TO STDOUT", ""),
        ("postgresql", "DO $$ BEGIN DELETE FROM a; END $$", "a"),
        ("postgresql", "EXPLAIN ANALYZE DELETE FROM a", "a"),
        ("postgresql", "EXPLAIN DELETE FROM a", ""),
        ("postgresql", "SELECT replace(x, 'a', $q$ DELETE FROM a $q$) FROM a FOR NO KEY UPDATE OF a", ""),
        ("mysql", "UPDATE LOW_PRIORITY a JOIN `db`.`b` ON a.x = b.x, c SET b.y = 1", "a b c"),
        ("mysql", "UPDATE (a JOIN b ON a.x = b.x) SET b.y = 1", "a b"),
        ("mysql", "DELETE x FROM a AS x WHERE x.id IN (SELECT id FROM b)", "x a"),
        ("mysql", "INSERT a SELECT * FROM b ON DUPLICATE KEY UPDATE b = 1", "a"),
        ("mysql", "/*!50000 REPLACE a VALUES ('it\\'s') */", "a"),
        ("mysql", "LOAD DATA INFILE 'f' REPLACE INTO TABLE a", "a a"),
        ("sqlite", "WITH n AS (SELECT 1) INSERT OR REPLACE INTO [a] SELECT * FROM n", "a"),
        ("sqlite", "CREATE TRIGGER t AFTER UPDATE ON a BEGIN DELETE FROM b; DELETE FROM c; END", ""),
    ],
)
def test_the_tables_that_text_writes_are_found(dialect: str, sql: str, tables: str) -> None:
    assert [write.table for write in effect(sql, dialect).writes] == tables.split()
