<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Names the jars of a real Kafka broker, so that Maven can fetch them. Nothing is built. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamcs</groupId>
  <artifactId>test-broker</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.1.1</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
